"""The points of a watch. Each lies at the start of its period or episode, so a later state replaces an earlier."""

from collections import Counter
from collections.abc import Iterator
from zlib import crc32

from slothound.analysis.watched.episodes import KINDS, TotalsByKind, added_totals, from_their_start
from slothound.analysis.watched.model import EpisodeTotals, PeriodSummary
from slothound.influx.line_text import FieldValue, line
from slothound.influx.names import run_name
from slothound.ledger.watched.model import OTHER_CLIENTS, Episode
from slothound.records.types import RunInfo
from slothound.report.watched.episode_wording import NAME_LIMIT, what_happened
from slothound.report.watched.watch_wording import explain_verdict
from slothound.text import one_line

CLIENT_TAGS = 100  # a period that begins with as many in use gives no new client its own


class WatchPoints:
    """The periods must come in order, from the first."""

    def __init__(self, info: RunInfo) -> None:
        self._tags = {"watch": run_name(info), "simulated": str(info.simulated).lower()}
        self._simulated = info.simulated
        self._clients: set[str] = set()
        self._running_tags: set[str] = set()  # that have a point in the running period
        self._episodes: list[Episode] = []  # the last period's, from their start

    def take(self, period: PeriodSummary) -> bytes:
        """The points of a period after which the next one comes."""
        lines = self.so_far(period)
        self._clients.update(self._culprits(period))
        self._episodes, self._running_tags = from_their_start(period.episodes, self._episodes), set()
        return lines

    def so_far(self, period: PeriodSummary) -> bytes:
        return b"\n".join(self._lines(period))

    def _lines(self, period: PeriodSummary) -> Iterator[bytes]:
        yield line("watch_period", self._tags, self._period_fields(period), period.start_at, period.cell)
        culprits = self._culprits(period)
        self._running_tags |= culprits.keys()
        for name in sorted(self._running_tags):  # one that got a fuller name keeps a point of zeros
            totals, leaked_s, requests = culprits.get(name, ({}, 0, 0))
            fields = _episode_fields(totals) | {"leaked_s": leaked_s, "leaked_requests": requests}
            yield line("watch_client", self._tags | {"client": name}, fields, period.start_at, period.cell)
        alike = Counter[object]()
        for each in from_their_start(period.episodes, self._episodes):
            if period.partial and each.ongoing and each.kind == "leak" and each.client is None:
                continue  # it may yet get a name, and with that another point
            client = one_line(each.client or "", NAME_LIMIT)
            fields = dict(zip(("cost_s.low", "cost_s", "cost_s.high"), each.cost_s, strict=True))
            fields |= {"lasted_s": each.end_at - each.start_at, "end_ms": int(each.end_at * 1000)}
            fields |= {"requests": each.requests, "tokens": each.tokens, "caused_by": client}
            fields |= {"evidence": ", ".join(each.evidence), "sentence": what_happened(each)}
            address = crc32(client.partition(" ")[0].encode())  # its process may be named later
            alike[key := (each.kind, each.start_at, address)] += 1
            yield line("watch_episode", self._tags | {"kind": each.kind}, fields, each.start_at, address + alike[key])

    def _culprits(self, period: PeriodSummary) -> dict[str, tuple[TotalsByKind, float, int]]:
        """By tag: the episodes that each caused, its leaked seconds and its leaked requests."""
        culprits: dict[str, tuple[TotalsByKind, float, int]] = {}
        for name, client in period.clients.items():
            if client.episode_totals or client.leaked_requests:
                tag = one_line(name, NAME_LIMIT)
                tag = tag if tag in self._clients or len(self._clients) < CLIENT_TAGS else OTHER_CLIENTS
                totals, leaked_s, requests = culprits.get(tag, ({}, 0, 0))
                totals = added_totals(totals, client.episode_totals)
                culprits[tag] = totals, leaked_s + client.leaked_s, requests + client.leaked_requests
        return culprits

    def _period_fields(self, period: PeriodSummary) -> dict[str, FieldValue]:
        low_s, high_s = period.bounds.get("leaked_s", (None, None))
        # A field cannot be taken back, and the zero of a running period may yet prove to rest on nothing.
        leaked_s = None if period.partial and not period.leaked_s else period.leaked_s
        return {
            "period": period.cell,
            "end_ms": int(period.end_at * 1000),
            "is_simulated": self._simulated,
            "verdict": period.verdict,
            "reason": explain_verdict(period.reason),
            **{
                f"verdict_s.{each}": period.window_s * (each == period.verdict) for each in ("leak", "clean", "unknown")
            },
            **{f"{state}_s": share * period.slot_s for state, share in period.states.items()},
            **{name: getattr(period, name) for name in ("window_s", "slot_s", "gap_s", "down_s", "requests")},
            "leaked_s": leaked_s,
            "leaked_s.low": low_s,
            "leaked_s.high": high_s,
            "leaked_requests": None if leaked_s is None else period.leaked_requests,
            "tokens_for_nobody": None if leaked_s is None else period.tokens_for_nobody,
            "waited_s": period.waited_s,
            "most_queued": period.queue.max if period.queue else None,
            "full_s": period.full_s,
            **_episode_fields(period.episode_totals),
        }


def _episode_fields(totals: TotalsByKind) -> dict[str, FieldValue]:
    fields: dict[str, FieldValue] = {}
    for kind in KINDS:
        own = totals.get(kind, EpisodeTotals())
        fields |= {f"episodes.{kind}": own.n, f"cost_s.{kind}": own.cost_s}
    return fields
