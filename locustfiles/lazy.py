"""Slow links: readers that take 5 tokens a second off the socket.

locust -f locustfiles/lazy.py --host http://localhost:8080
"""

from slothound.users import LazyReader


class Phone(LazyReader):
    settings = {"tokens_per_s": 5, "workload": {"output_tokens": 200}}
