"""All five kinds of client at once: which of them leak slots?

locust -f locustfiles/mix.py --host http://localhost:8080
"""

from slothound.users import AbandoningReader, BufferedCaller, FastReader, LazyReader, StalledReader


class Chat(FastReader):
    weight = 4
    settings = {"workload": {"output_tokens": 400}}


class Phone(LazyReader):
    settings = {"tokens_per_s": 5, "workload": {"output_tokens": 200}}


class Tab(StalledReader):
    settings = {"after_tokens": 20, "pause": "30s", "workload": {"output_tokens": 200}}


class Quitter(AbandoningReader):
    settings = {"after_tokens": 20, "think_time": "1s", "workload": {"output_tokens": 1500}}


class Backend(BufferedCaller):
    settings = {"timeouts": {"total": "1s"}, "think_time": "500ms", "workload": {"output_tokens": 1500}}
