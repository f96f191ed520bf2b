"""Sends a run folder: a finished one whole, or, as `python -m slothound.influx.publish URL STATUS`, one that grows."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

import msgspec

from slothound.analysis.watched.folder import FolderPeriods
from slothound.analysis.watched.whole import summarise_watch
from slothound.errors import BadInput, SlothoundError
from slothound.formatting import plural
from slothound.influx.database import BadPoints, Database, Unreachable, joined
from slothound.influx.feed import Feed
from slothound.influx.names import (
    END,
    FollowerStatus,
    dashboard_link,
    grafana_url,
    publish_command,
    run_name,
    watch_link,
)
from slothound.influx.watch_points import WatchPoints
from slothound.records.integrity.damage import intact_folder
from slothound.records.reader import RunFolder
from slothound.records.watch_folder import WatchFolder
from slothound.records.writer import RunWriter

RETRIES_AFTER_S = (1, 4)
PERIOD_S = 1


def publish(path: Path, url: str) -> str:
    """Returns what to tell the user."""
    folder, database = RunFolder(path), Database(url)
    batches, link = (_of_watch if folder.info.command == "watch" else _of_run)(folder, grafana_url(database.url))
    points, refused = 0, None
    try:
        database.check(timeout_s=10)
        for lines in joined(batches):
            try:
                _write(database, lines)
            except BadPoints as error:  # those older than the bucket keeps must not hold up the later ones
                refused = refused or error
            points += lines.count(b"\n") + 1
    except Unreachable as error:
        raise Unreachable(f"{error} When it is up, repeat: {publish_command(path, database.url)}") from None
    if refused:
        raise refused
    what = f"{'watch' if folder.info.command == 'watch' else 'run'} {run_name(folder.info)}"
    return f"Sent {plural(points, 'point')} to {database.url} as {what}\nDashboard: {link}"


def _of_run(folder: RunFolder, grafana: str) -> tuple[Iterable[bytes], str]:
    try:
        RunWriter(folder.path).close()
    except BadInput:  # its requests in flight would be sent as lost
        raise BadInput(f"A run is still writing to {folder.path}. Publish it when it has ended.") from None
    attempts = intact_folder(folder.path).attempts()
    for attempt, following in zip_longest(attempts, attempts[1:]):  # a value that cannot be read stops it here too
        folder.records([attempt], until=following)
    return Feed(folder).ended(), dashboard_link(grafana, folder)


def _of_watch(folder: RunFolder, grafana: str) -> tuple[Iterable[bytes], str]:
    """It may still be running: the points of its open period are replaced later."""
    periods = FolderPeriods(WatchFolder(folder.path))
    whole = summarise_watch(folder.info, periods)  # a file that cannot be read stops it here
    link = watch_link(grafana, folder.info, (whole.start_at, whole.end_at))
    return map(WatchPoints(folder.info).take, periods), link


def _write(database: Database, lines: bytes) -> None:
    """A busy InfluxDB turns a write away now and then."""
    for pause_s in RETRIES_AFTER_S:
        try:
            return database.write(lines)
        except Unreachable:
            time.sleep(pause_s)
    return database.write(lines)


class Follower:
    """The run folder is its only queue: while InfluxDB is down it holds one batch and reads no further.

    Each line on its standard input is the number of attempts that are complete on disk, or END. The first is a JSON
    pair of the folder and that number.
    """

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
    Follower(Database(sys.argv[1]), RunFolder(Path(path)), complete, Path(sys.argv[2])).run()
    os._exit(0)  # the interpreter would wait for the listener's lock on standard input
