"""`watch --influx`. It sends from a thread of the watching process, since a process of its own would need more memory.

The periods' files are its only queue. It sends them all again at each start, which replaces what InfluxDB has with the
same, so it need not remember what arrived.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from slothound.analysis.watched.model import PeriodSummary
from slothound.analysis.watched.period import summarise_period
from slothound.errors import BadInput, SlothoundError
from slothound.influx.light_client import load_for_writing
from slothound.recording.watch.observer import LiveWatch, WatchObserver
from slothound.records.watch_folder import WatchFolder

load_for_writing()

from slothound.influx.database import BadPoints, Database, Unreachable, joined  # noqa: E402
from slothound.influx.names import grafana_url, publish_command, watch_link  # noqa: E402
from slothound.influx.watch_points import WatchPoints  # noqa: E402
from slothound.recording.influx_stream import say, wait_s  # noqa: E402

INTERVAL_S = 10
BODY_BYTES = 100_000  # few enough to make between two polls
_UNWRITTEN_PERIODS = 48
_LEAST_S = 1  # a period that has only just begun is discarded if the watch stops, and a point cannot be taken back


class InfluxWatch(WatchObserver):
    def __init__(self, url: str, interval_s: float = INTERVAL_S) -> None:
        """Raises BadInput for a wrong token or bucket. An InfluxDB that is down may come back, so the watch goes on."""
        self._database, self._wait_s, self._interval_s = Database(url), wait_s(), interval_s
        self._grafana = grafana_url(self._database.url)
        self._live: LiveWatch | None = None
        self._ended = deque[PeriodSummary](maxlen=_UNWRITTEN_PERIODS)  # those whose file a full disk did not take
        self._last_ended = self._last_taken = 0
        self._news = threading.Event()
        self._closing = self._complete = False
        self._error: str | None = None
        self._refused_points = False
        self._folder: WatchFolder | None = None
        try:
            self._database.check()
        except Unreachable as error:
            self._report(error)

    def watch_started(self, folder: WatchFolder) -> None:
        self._folder, self._last_ended = folder, max(folder.summarised_cells(), default=0)
        self._sender = threading.Thread(target=self._send_until_closed, args=(folder,), daemon=True)
        self._sender.start()
        say(f"Dashboard: {watch_link(self._grafana, folder.info)}")

    def watch_tick(self, live: LiveWatch) -> None:
        if live.snapshot.end_at > live.snapshot.start_at + _LEAST_S:
            self._live = live

    def period_ended(self, summary: PeriodSummary) -> None:
        if self._folder and not self._folder.summary_path(summary.cell).exists():
            self._ended.append(summary)
        self._live, self._last_ended = None, summary.cell
        self._news.set()

    def close(self) -> None:
        folder, self._folder = self._folder, None
        if folder:
            self._closing = True
            self._news.set()
            self._sender.join(self._wait_s)
            if not self._complete:
                cause = self._error or f"They were not sent within {self._wait_s:g} s of its end."
                command = publish_command(folder.path, self._database.url)
                say(f"InfluxDB lacks points of this watch. {cause}\nThe folder has them all. Send them with: {command}")

    def _send_until_closed(self, folder: WatchFolder) -> None:
        points = WatchPoints(folder.info)
        while True:
            closing = self._closing
            if not self._send(map(points.take, self._new_periods(folder))):
                return
            if closing:
                self._complete = True
                return
            if (live := self._live) and self._last_taken == self._last_ended:
                self._write(points.so_far(summarise_period(live.period, live.snapshot, partial=True)))
            self._pause()

    def _new_periods(self, folder: WatchFolder) -> Iterator[PeriodSummary]:
        while self._last_taken < self._last_ended:
            self._last_taken += 1
            if unwritten := [each for each in tuple(self._ended) if each.cell == self._last_taken]:
                yield from unwritten
            else:
                with suppress(BadInput):  # it was deleted or damaged, which `report` says
                    yield folder.summary(self._last_taken, PeriodSummary)

    def _send(self, batches: Iterable[bytes]) -> bool:
        """It holds one body while InfluxDB is down, and gives up only when the watch ends."""
        for lines in joined(batches, BODY_BYTES):
            while True:
                last_try = self._closing
                if self._write(lines):
                    break
                if last_try:
                    return False
                self._pause()
            time.sleep(0)
        return True

    def _write(self, lines: bytes) -> bool:
        """Whether it is done with them. A token or a bucket that is refused later on may be put right, too."""
        try:
            self._database.write(lines)
        except BadPoints as error:  # as for periods that are older than the bucket keeps; it stores the others
            if not self._refused_points:
                say(f"{error} The watch goes on.")
            self._refused_points = True
        except SlothoundError as error:
            self._report(error)
            return False
        self._report(None)
        return True

    def _pause(self) -> None:
        self._news.wait(self._interval_s)
        self._news.clear()

    def _report(self, error: SlothoundError | None) -> None:
        if error and not self._error:
            say(f"{error} The watch goes on, and its points follow once InfluxDB takes them.")
        elif self._error and not error:
            say("InfluxDB is taking points again.")
        self._error = str(error) if error else None
