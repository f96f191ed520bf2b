"""A reader of your own: it takes an answer a screenful at a time, and may lose interest after each.

locust -f locustfiles/custom_read.py --host http://localhost:8080
"""

from random import Random

from slothound.users import StalledReader, Stream


class Skimmer(StalledReader):  # a reader that pauses derives from a slow kind, so its times are not the server's
    settings = {"think_time": "1s", "workload": {"output_tokens": 600}}

    def read(self, stream: Stream, rng: Random) -> None:
        while stream.read(tokens=60):
            if rng.random() < 0.4:
                stream.hang_up("bored")
                return
            stream.pause(seconds=0.5)
