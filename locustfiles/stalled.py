"""Background tabs: they stop reading for 30 s, and keep the connection open.

locust -f locustfiles/stalled.py --host http://localhost:8080
"""

from slothound.users import StalledReader


class Tab(StalledReader):
    settings = {"after_tokens": 20, "pause": "30s", "workload": {"output_tokens": 200}}
