"""People who press Stop after 20 tokens of a long answer.

locust -f locustfiles/abandoning.py --host http://localhost:8080
"""

from slothound.users import AbandoningReader


class Quitter(AbandoningReader):
    settings = {"after_tokens": 20, "think_time": "1s", "workload": {"output_tokens": 1500}}
