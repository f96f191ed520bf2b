"""One start of a watch: it opens the folder, says what it will go by, and runs the loop."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import gevent
from msgspec.structs import replace

from slothound.analysis.watched.model import PeriodSummary
from slothound.errors import BadInput, CannotMeasure
from slothound.formatting import plural, size
from slothound.recording.recorder import run_info
from slothound.recording.server_log.follower import LogFollower
from slothound.recording.watch.loop import WatchLoop
from slothound.recording.watch.observer import WatchObserver
from slothound.recording.watch.periods import PeriodRecorder
from slothound.recording.watch.server import WatchedServer
from slothound.recording.watch.store import DiskLimits, WatchStore
from slothound.records.reader import RUN
from slothound.records.server_title import server_title
from slothound.records.watch_folder import WatchFolder
from slothound.records.writer import RunWriter
from slothound.report.watched.outputs import write_summary
from slothound.report.watched.times import duration
from slothound.report.watched.watch_wording import evidence_finding
from slothound.servers.control_client import ControlClient
from slothound.text import one_line

_SUMMARY_SHARE = 0.001  # of a core, at most, for rewriting summary.json
_FREE_SUMMARY_S = 0.05


class WatchOptions(NamedTuple):
    duration_s: float | None
    period_s: float
    limits: DiskLimits
    log: Path | None = None
    never_sleeps: bool = False


class SummaryWriter(WatchObserver):
    """Rewrites summary.json after each period. That reads every period, so a thread does it, and skips some turns."""

    def __init__(self) -> None:
        self._folder: WatchFolder | None = None
        self._stale, self._free_at = True, 0.0

    def watch_started(self, folder: WatchFolder) -> None:
        self._folder = folder

    def period_ended(self, summary: PeriodSummary) -> None:
        self._stale = True

    def watch_tick(self, live: object) -> None:
        if self._folder and self._stale and time.monotonic() >= self._free_at:
            self._stale, self._free_at = False, math.inf
            gevent.get_hub().threadpool.spawn(self._write, self._folder)

    def _write(self, folder: WatchFolder) -> None:
        began_s = time.thread_time()
        try:
            write_summary(folder)
        except (BadInput, CannotMeasure):  # the store says that the disk is full, and the review what is damaged
            self._stale = True
        finally:
            took_s = time.thread_time() - began_s
            self._free_at = time.monotonic() + (took_s / _SUMMARY_SHARE if took_s > _FREE_SUMMARY_S else 0)

    def close(self) -> None:
        gevent.get_hub().threadpool.join()


class WatchSession:
    folder: WatchFolder | None = None  # once the watch has begun

    def __init__(
        self, control: ControlClient, writer: RunWriter, options: WatchOptions, observers: Sequence[WatchObserver]
    ) -> None:
        self._url, self._writer, self._options, self._observers = control.url, writer, options, observers
        self._server = WatchedServer(control, never_sleeps=options.never_sleeps)
        self._log: LogFollower | None = None
        self._said: dict[str, str | None] = {}  # by topic
        self._had_evidence = self._has_seen = False

    def run(self) -> None:
        """Until the duration is over. KeyboardInterrupt leaves the folder just as whole."""
        options, recorder = self._options, None
        if (self._writer.path / RUN).exists():
            recorder = self._recorder(self._earlier_folder())
        self._log = LogFollower(options.log, recorder.earlier_end_at if recorder else None) if options.log else None
        self._server.meet()
        self._require_evidence()
        if recorder is None:
            self._writer.write_info(run_info("watch", "watch", self._server.facts, {}, self._stored_options()))
            recorder = self._recorder(WatchFolder(self._writer.path))
        self.folder = recorder.folder
        self._say("start", self._opening(resumed=recorder.earlier_end_at is not None))
        for observer in self._observers:
            observer.watch_started(self.folder)
        self._loop = WatchLoop(self._server, self._log, recorder, self._say_changes)
        self._loop.run(options.duration_s)
        self._has_seen = recorder.has_seen

    def check_seen(self) -> None:
        """Raises unless the watch has seen something of the server."""
        if self._server.reached and not self._has_seen:
            raise CannotMeasure(
                f"Nothing was seen of {self._url}: it answered no two polls in a row. Watch for longer."
            )
        if not self._server.reached:
            raise CannotMeasure(
                f"Cannot reach {self._url}: {self._server.trouble or 'it is loading its model'}. Nothing was seen of "
                "it. Is the server running, and on that port?"
            )

    def _earlier_folder(self) -> WatchFolder:
        folder = WatchFolder(self._writer.path)
        if folder.info.command != "watch":
            raise BadInput(f"{folder.path} holds a run, not a watch. Choose another --out.")
        if (url := folder.info.server.url) != self._url:
            raise BadInput(f"{folder.path} holds the watch of {one_line(url)}. Give that --url, or another --out.")
        return folder

    def _recorder(self, folder: WatchFolder) -> PeriodRecorder:
        store = WatchStore(folder, self._options.limits, self._note)
        recorder = PeriodRecorder(store, self._options.period_s, self._observers)
        recorder.recover()
        return recorder

    def _stored_options(self) -> dict[str, object]:
        options = self._options
        return {"period_s": options.period_s, **options.limits._asdict(), "log": options.log and str(options.log)}

    def _require_evidence(self) -> None:
        """Of the server as it is first reached. One that loses its evidence later may yet get it back."""
        server = self._server
        self._had_evidence |= bool(server.evidence or (self._log and self._log.usable))
        to_come = server.awaits_model or (self._log and not self._log.problem)
        if server.reached and not (self._had_evidence or to_come):
            why = server.no_sockets or "what listens at its port is not known to be the server itself"
            raise CannotMeasure(
                f"{self._url} offers no evidence to watch. It has no gauge of running requests; its sockets cannot be "
                f"used, since {why}; and {self._no_slots()}.{f' {self._log.problem}' if self._log else ''} "
                "Start llama-server with --slots and --metrics, name its log with --log FILE, or run the watch on the "
                "server's own machine, with the server's own port in --url."
            )

    def _no_slots(self) -> str:
        """Without the way out, which is a run's."""
        return str(self._server.facts.slots_off).partition(";")[0]

    def _opening(self, *, resumed: bool) -> str:
        options = self._options
        until = f"for {duration(options.duration_s)}" if options.duration_s else "until it is stopped"
        return (
            f"Watching {self._url} {until}, with no load, in periods of {duration(options.period_s)}. "
            f"{'It adds to' if resumed else 'The folder is'} {self._writer.path}. Retention: raw samples are kept for "
            f"{duration(options.limits.retention_s)}, under a disk cap of {size(options.limits.cap_bytes)}; the "
            "periods' summaries stay."
        )

    def _say_changes(self, state: str) -> None:
        server, facts = self._server, self._server.facts
        self._require_evidence()
        self._say("log", self._log.problem if self._log else None)
        if state in ("down", "silent", "loading"):
            why = (
                "The server is loading its model"
                if state == "loading"
                else f"Cannot reach the server: {server.trouble}"
            )
            self._say("server", f"{why.rstrip('.')}. The watch waits for it.", once=state)
            return
        if not server.reached:
            return
        names = " on ".join(filter(None, (facts.models, server_title(facts))))
        slots = f", with {plural(facts.slots, 'slot')}" if facts.slots else ""
        self._say("server", one_line(f"The server is {names}{slots}.", 400))
        if server.awaits_model:
            self._say("evidence", "The router has no model loaded. The watch loads none, and follows those that load.")
        else:
            worded = replace(facts, slots_off=facts.slots_off and self._no_slots())
            self._say("evidence", evidence_finding(self._loop.evidence, worded).sentence)
        self._say("sleep", _sleep_text(server))

    def _say(self, topic: str, text: str | None, once: str | None = None) -> None:
        """Only what differs from the last word on its topic; with `once`, only if that differs."""
        if self._said.get(topic) != (once or text):
            self._said[topic] = once or text
            if text:
                self._note(text)

    def _note(self, text: str) -> None:
        for observer in self._observers:
            observer.note(text)


def _sleep_text(server: WatchedServer) -> str | None:
    if (after_s := server.sleeps_after_s) == math.inf:
        return None
    sleeps = f"sleeps after {duration(after_s)} without requests" if after_s else "may be set to sleep when idle"
    if server.sees_activity:
        return f"The server {sleeps}. So that it can, it is polled only while it shows activity."
    way_out = "" if after_s else " If it runs without --sleep-idle-seconds, say so with --never-sleeps."
    return (
        f"The server {sleeps}, and its activity cannot be seen from here. So that it can sleep, polls become rarer "
        f"while it is idle, and that time is unobserved.{way_out}"
    )
