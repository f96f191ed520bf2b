"""Programs that wait for the whole answer, and give up after 1 s.

locust -f locustfiles/buffered.py --host http://localhost:8080
"""

from slothound.users import BufferedCaller


class Backend(BufferedCaller):
    settings = {"timeouts": {"total": "1s"}, "think_time": "500ms", "workload": {"output_tokens": 1500}}
