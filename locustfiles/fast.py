"""People who read each token as it arrives.

locust -f locustfiles/fast.py --host http://localhost:8080
"""

from slothound.users import FastReader


class Chat(FastReader):
    settings = {"workload": {"output_tokens": 400}}
