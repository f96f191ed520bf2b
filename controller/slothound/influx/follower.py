"""The process that streams a run: `python -m slothound.influx.follower URL STATUS`.

Each line on its standard input is the number of attempts that are complete on disk, or END; the first is a JSON pair
of the folder and that number. The run folder is its only queue: while InfluxDB is down it holds one batch and reads
no further.
"""

import json
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from slothound.errors import SlothoundError
from slothound.influx.database import Database, Unreachable, joined
from slothound.influx.feed import Feed
from slothound.influx.stream import END, FollowerStatus
from slothound.records.reader import RunFolder

PERIOD_S = 1


class Follower:
    def __init__(self, database: Database, folder: RunFolder, complete: int, status_path: Path) -> None:
        self._database, self._feed, self._status_path = database, Feed(folder), status_path
        self._complete: int | None = complete  # None: all, since the run is over
        self._delivered = 0  # the attempts of which InfluxDB has everything
        self._news = threading.Event()

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            while True:
                complete = self._complete
                self._send(self._feed.ended(complete))
                if complete is None:
                    return self._report(None)
                self._send(self._feed.running())
                self._pause()
        except SlothoundError as error:
            self._report(str(error))

    def _listen(self) -> None:
        for line in sys.stdin:
            self._complete = None if line.strip() == END else int(line)
            self._news.set()

    def _pause(self) -> None:
        self._news.wait(PERIOD_S)
        self._news.clear()

    def _send(self, batches: Iterable[bytes]) -> None:
        for lines in joined(batches):
            while True:
                last_try = self._complete is None
                try:
                    self._database.write(lines)
                    break
                except Unreachable as error:
                    if last_try:
                        raise
                    self._report(str(error))
                    self._pause()
            self._delivered = self._feed.whole
            self._report(None)

    def _report(self, error: str | None) -> None:
        draft = self._status_path.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(FollowerStatus(self._delivered, error)))
        draft.replace(self._status_path)


if __name__ == "__main__":
    os.nice(5)
    path, complete = json.loads(sys.stdin.readline())
    Follower(Database.at(sys.argv[1]), RunFolder(Path(path)), complete, Path(sys.argv[2])).run()
    os._exit(0)  # the interpreter would wait for the listener's lock on standard input
