"""Shows a watch: plain log lines for its episodes and periods and, on a terminal, a live view below them."""

import sys
import time

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from slothound import clock
from slothound.analysis.watched.episodes import OF_LOAD, from_their_start, identity
from slothound.analysis.watched.model import PeriodSummary
from slothound.formatting import count, percent, plural
from slothound.ledger.watched.model import Episode, WatchedSlot, WatchSnapshot
from slothound.recording.watch.observer import LiveWatch, WatchObserver
from slothound.records.types import ServerFacts
from slothound.records.watch_folder import WatchPeriod
from slothound.records.watched import WatchGap
from slothound.report.table import STYLES, WORD_TONES, plain
from slothound.report.watched.episode_wording import LABELS, client_name, counted, episode_finding, what_happened
from slothound.report.watched.times import duration
from slothound.report.watched.watch_wording import GAP_CAUSES, period_line

MOST_LINES = 20  # of each kind of episode in a period
_LONG_S = 30  # a full server is worth a line once it has been so for this long
_MOST_SLOTS = 8
_SLOT_STYLES = {"orphaned": "red", "stuck": "red", "blocked": "yellow", "pinned": "yellow", "idle": "dim"}
_STATES = {
    "resting": "idle, and left alone so that it can sleep",
    "sleeping": "asleep",
    "loading": "loading its model",
    "down": "down",
}


class WatchLog(WatchObserver):
    """An episode gets a line when it is first seen to go on, and one when it ends."""

    def __init__(self) -> None:
        self._facts = ServerFacts("")
        self._told: set[object] = set()  # the episodes that go on and have had their first line
        self._advised: set[str] = set()
        self._lines: dict[str, int] = {}
        self._earlier: list[Episode] = []  # what those that go on had cost in earlier periods

    def note(self, text: str) -> None:
        self._print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {plain(text)}")

    def _print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def period_started(self, period: WatchPeriod) -> None:
        self._facts, self._lines = period.server, {}

    def gap_ended(self, gap: WatchGap) -> None:
        length = f"{duration(gap.end_at - gap.at)} went unwatched" if gap.end_at > gap.at else "A new period begins"
        self._line("GAP", f"{length}: {GAP_CAUSES[gap.cause]}.")

    def watch_tick(self, live: LiveWatch) -> None:
        going_on = [each for each in live.snapshot.episodes if each.ongoing and _is_worth_a_line(each)]
        for each in going_on:
            if identity(each) not in self._told:
                self._line(LABELS[each.kind][0], f"Going on: {what_happened(each)}")
        self._told = set(map(identity, going_on))

    def episode_ended(self, episode: Episode) -> None:
        if _is_worth_a_line(episode):
            (whole,) = from_their_start([episode], self._earlier)
            finding = episode_finding(whole, self._facts, advise=episode.kind not in self._advised)
            self._advised.add(episode.kind)
            self._line(finding.label, finding.sentence)

    def _line(self, label: str, text: str) -> None:
        self._lines[label] = told = self._lines.get(label, 0) + 1
        if told <= MOST_LINES:
            self.note(f"{label} {text}" + " The period's summary counts any more of these." * (told == MOST_LINES))

    def period_ended(self, summary: PeriodSummary) -> None:
        self._earlier = from_their_start((each for each in summary.episodes if each.ongoing), self._earlier)
        self.note(period_line(summary))


class WatchView(WatchLog):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._live = Live(console=console, auto_refresh=False, transient=True)

    def _print(self, line: str) -> None:
        self._live.console.print(Text(line))

    def watch_tick(self, live: LiveWatch) -> None:
        super().watch_tick(live)
        self._live.start()
        self._live.update(Group(*live_lines(live)), refresh=True)

    def close(self) -> None:
        self._live.stop()


def _is_worth_a_line(episode: Episode) -> bool:
    return episode.kind not in OF_LOAD or episode.end_at - episode.start_at >= _LONG_S


def live_lines(live: LiveWatch) -> list[Text]:
    snapshot, slots = live.snapshot, live.snapshot.last.slots if live.snapshot.last else ()
    lines = [Text(), Text.assemble(("Now  ", "bold"), _now(live), (" The disk is full." * live.disk_full, "bold red"))]
    if not live.status or live.status.state == "up":
        shown = sorted(sorted(enumerate(slots), key=lambda pair: pair[1].state == "idle")[:_MOST_SLOTS])
        lines += (_slot_line(number, slot, clock.now()) for number, slot in shown)
    title = f"Period {live.period.cell}, {duration(round(clock.now() - snapshot.start_at))} so far  "
    verdict = (snapshot.verdict, STYLES[WORD_TONES[snapshot.verdict]])
    lines += [Text.assemble((title, "bold"), verdict, _so_far(snapshot)), Text(f"  slot time: {_shares(snapshot)}")]
    for each in [each for each in snapshot.episodes if each.ongoing][:3]:
        label, tone = LABELS[each.kind]
        lines.append(Text.assemble("  ", (label, STYLES[tone]), " ", plain(what_happened(each))))
    return lines


def _now(live: LiveWatch) -> str:
    state, last, slots = live.status.state if live.status else "up", live.snapshot.last, live.snapshot.slots
    if state != "up" or last is None:
        return f"The server is {_STATES[state]}." if state != "up" else "Waiting for the server's answer."
    parts = [f"{last.running} of {plural(slots, 'slot')} busy" if slots else f"{plural(last.running, 'request')}"]
    parts += [f"{count(last.orphans)} for nobody"] if last.orphans else []
    parts += [] if last.queued is None else [f"{count(last.queued)} queued"]
    parts += [] if last.connections is None else [plural(last.connections, "connection")]
    age_s = clock.now() - last.at
    return ", ".join(parts) + (f", as of {duration(round(age_s))} ago." if age_s > 3 else ".")


def _slot_line(number: int, slot: WatchedSlot, now: float) -> Text:
    parts = [client_name(slot.client)] if slot.client else []
    parts += [f"for {duration(round(now - slot.since_at))}"] if slot.since_at and now - slot.since_at >= 1 else []
    parts += [plural(slot.decoded, "token")] if slot.decoded and slot.state != "idle" else []
    state = "busy" if slot.state == "foreign" else slot.state
    style = _SLOT_STYLES.get(slot.state, "green")
    return Text.assemble(f"  slot {number:<3}", (f"{state:10}", style), ", ".join(parts), no_wrap=True)


def _so_far(snapshot: WatchSnapshot) -> str:
    episodes = (counted(kind, n) for kind, n in snapshot.episode_counts.items() if n)
    return "".join(f", {part}" for part in (f"{plural(snapshot.requests, 'request')} seen", *episodes))


def _shares(snapshot: WatchSnapshot) -> str:
    shares = {state: time_s / snapshot.slot_s for state, time_s in snapshot.state_s.items() if time_s > 0}
    return ", ".join(f"{percent(share)} {'busy' if state == 'foreign' else state}" for state, share in shares.items())
