"""Builds the records of an attempt, or a whole run folder, with no server and no waiting.

Times that are passed in are seconds from the attempt's start.

    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "fast"}}, "duration": 30})
    attempt.request("chat", at=1, ttft=0.2, total=2.2, tokens=100)
    attempt.cell()                   # its CellSummary
    write_run(tmp_path, [attempt])   # a RunFolder
"""

import itertools

import msgspec
import polars as pl

from slothound.analysis.attempt import analyse
from slothound.analysis.capacity.boundary import SearchState
from slothound.analysis.capacity.result import judged_steps
from slothound.analysis.cell import summarize_cell
from slothound.analysis.summary import summarize
from slothound.records import tables
from slothound.records.reader import ATTEMPTS, RUN, AttemptRecords, RunFolder
from slothound.records.types import (
    FORMAT,
    Attempt,
    GapCount,
    Health,
    Poll,
    Problem,
    Request,
    RunInfo,
    ServerFacts,
    SlotSample,
)
from slothound.report.findings.registry import with_clauses, worded
from slothound.scenario.model import Scenario, Search

T0 = 1_800_000_000.0
CHAT = {"clients": {"chat": {"kind": "fast"}}}


class SyntheticAttempt:
    """One attempt. `problem` is the kind of a Problem that makes it invalid."""

    def __init__(
        self, scenario=CHAT, *, cell=1, attempt=1, repeat=1, settings=None, slots=4, problem=None, simulated=False
    ):
        self.scenario = Scenario.model_validate({"duration": 30, **scenario})
        self.end = self.scenario.warmup + self.scenario.duration
        self.key = (cell, attempt)
        self.rows = {kind: [] for kind in tables.FILES}
        self._holds = []
        self._seeds = itertools.count(1000)
        self.attempt = Attempt(
            cell=cell,
            attempt=attempt,
            repeat=repeat,
            settings=settings or {},
            scenario=self.scenario.model_dump(mode="json"),
            server=ServerFacts("http://127.0.0.1:8080", model="tiny", slots=slots, simulated=simulated),
            seed_base=1000,
            started_at=T0,
            window_start_at=T0 + self.scenario.warmup,
            window_end_at=T0 + self.end,
            stopped_at=T0 + self.end + self.scenario.drain,
            problems=[Problem(problem, f"synthetic {problem}")] if problem else [],
        )

    def request(
        self, client="chat", *, at, ttft=0.2, total=2.2, tokens=100, outcome="completed", slot=None, held=None, **fields
    ):
        """Adds a request; `ttft=None` got no token. With `slot`, polls find it there for `held` s (default `total`)."""
        config = self.scenario.clients[client]
        stream = getattr(config, "stream", True)
        flowed = stream and ttft is not None
        counted = flowed or outcome == "completed"
        values = {
            "client": client,
            "kind": config.kind,
            "worker": "w1",
            "phase": "warmup" if at < self.scenario.warmup else "measure" if at < self.end else "drain",
            "seed": next(self._seeds),
            "item": len(self.rows[Request]),
            "outcome": outcome,
            "stream": stream,
            "paced": config.kind in ("lazy", "stalled"),
            "due_at": T0 + at,
            "sent_at": T0 + at,
            "closed_at": T0 + at + total,
            "total_s": total,
            "asked_tokens": tokens,
            "asked_prompt_tokens": 128,
            "output_tokens": tokens if counted else None,
            "tokens_counted_by": "server" if outcome == "completed" else "frames" if flowed else None,
            "first_shown_s": ttft if flowed else total if outcome == "completed" else None,
        }
        if flowed:
            values |= {
                "first_token_at": T0 + at + ttft,
                "last_token_at": T0 + at + total,
                "ttft_s": ttft,
                "first_answer_s": ttft,
                "tpot_s": (total - ttft) / (tokens - 1) if tokens > 1 else None,
                "frames": tokens,
                "token_reads": tokens,
                "bytes_read": 240 * tokens,
            }
        request = Request(*self.key, **values | fields)
        self.rows[Request].append(request)
        if slot is not None:
            self._holds.append((slot, at, total if held is None else held, request))
        return request

    def user(self, client="chat", *, start=0.0, total=2.2, every=None, **request):
        """A closed-loop user: one request after another, until the window ends."""
        step = every or total
        for index in itertools.takewhile(lambda index: start + index * step < self.end, itertools.count()):
            self.request(client, at=start + index * step, total=total, **request)
        return self

    def poll(self, every=1.7, queued=lambda at: 0, **fields):
        """Samples the slots, as the requests added so far held them, until 10 s after the window."""
        for index in range(int((self.end + 10) / every)):
            at = 0.05 + index * every
            times = (T0 + at, T0 + at + 0.001)
            self.rows[Poll].append(Poll(*self.key, *times, queued=queued(at), **fields))
            for slot in range(self.attempt.server.slots):
                sample = {"busy": False}
                for _, start, held, request in (hold for hold in self._holds if hold[0] == slot and hold[1] <= at):
                    generated = request.output_tokens or request.asked_tokens  # a stream stops when its client does
                    decoded = int(generated * min(1, (at - start) / held))
                    sample = {"busy": at < start + held, "seed": request.seed, "task": request.seed, "decoded": decoded}
                self.rows[SlotSample].append(SlotSample(*self.key, *times, slot, **sample))
        return self

    def gaps(self, client, counts):
        """`counts` maps a gap in seconds to how often it occurred."""
        self.rows[GapCount] += [GapCount(*self.key, client, gap_s, n) for gap_s, n in counts.items()]
        return self

    def health(self, cpu=0.1, delay=0.001, worst=None):
        self.rows[Health] += [
            Health(*self.key, "w1", T0 + at, cpu, delay, worst or delay, 1, 10**8) for at in range(int(self.end))
        ]
        return self

    def records(self):
        frames = {
            kind: pl.DataFrame(list(map(msgspec.structs.astuple, rows)), schema=tables.schema_of(kind), orient="row")
            for kind, rows in self.rows.items()
        }
        kinds = (Request, SlotSample, Poll, Health, GapCount)
        return AttemptRecords(self.attempt, *(frames[kind] for kind in kinds))

    def analysis(self):
        return analyse(self.records())

    def cell(self):
        return cell_of([self])


def run_info(attempts, name="synthetic"):
    server = attempts[0].attempt.server if attempts else ServerFacts("http://127.0.0.1:8080")
    scenario = attempts[0].attempt.scenario if attempts else {}
    return RunInfo(FORMAT, "run-1", name, "run", T0, scenario, 1, server.simulated, {}, {}, server)


def cell_of(attempts):
    return with_clauses(summarize_cell([attempt.analysis() for attempt in attempts]))


def summary_of(attempts, name="synthetic"):
    return worded(summarize(info := run_info(attempts, name), [attempt.analysis() for attempt in attempts]), info)


def said(summary, kind):
    return " ".join(finding.sentence for finding in summary.findings if finding.kind == kind)


def write_run(path, attempts, name="synthetic"):
    path.mkdir(parents=True, exist_ok=True)
    (path / RUN).write_bytes(msgspec.json.encode(run_info(attempts, name)))
    (path / ATTEMPTS).write_bytes(b"".join(msgspec.json.encode(attempt.attempt) + b"\n" for attempt in attempts))
    for kind, file in tables.FILES.items():
        (path / file).write_bytes(
            tables.header(kind) + b"".join(tables.lines(attempt.rows[kind]) for attempt in attempts)
        )
    (path / tables.IN_FLIGHT).write_bytes(tables.header(Request))
    return RunFolder(path)


def search_run(load, others=({},), gate="ttft.p50 < 1s"):
    """A search from 1 to 16 users, for each of `others`. `load(attempt, settings, repeat)` fills one attempt."""
    search, attempts, cells = Search(max=16), [], {}
    scenario = {**CHAT, "search": {"max": 16}, "gates": [gate]}
    for index, other in enumerate(others):
        probes = []
        while (
            value := SearchState(search, [each.step for each in judged_steps(search, probes)]).next_value()
        ) is not None:
            cell = cells.setdefault((index, value), len(cells) + 1)
            repeat = 1 + sum(each.attempt.cell == cell for each in probes)
            settings = {**other, "users": int(value)}
            attempts.append(SyntheticAttempt(scenario, cell=cell, attempt=repeat, repeat=repeat, settings=settings))
            load(attempts[-1], settings, repeat)
            probes.append(attempts[-1].analysis())
    return attempts


def leak_hunt(*, simulated=False, gates=()):
    """Two cells. In the first, `backend` gives up after 1 s and its slot runs on for 9 s; in the second it streams."""
    attempts = []
    for cell, stream in enumerate((False, True), 1):
        clients = {"chat": {"kind": "fast"}, "backend": {"kind": "buffered", "stream": stream}}
        scenario = {"clients": clients, "duration": 60, "gates": list(gates)}
        attempt = SyntheticAttempt(
            scenario, cell=cell, settings={"clients.backend.stream": stream}, slots=2, simulated=simulated
        )
        attempt.user("chat", ttft=0.1 if stream else 1.5, total=2.6 if stream else 4, tokens=125, slot=0)
        hang_up = {"outcome": "timed_out", "reason": "total", "asked_tokens": 500, "slot": 1}
        attempt.user("backend", total=1, every=3 if stream else 10, held=1.02 if stream else 9.9, tokens=40, **hang_up)
        attempts.append(attempt.gaps("chat", {0.02: 2000}).poll(server_rss_bytes=1_200_000_000).health())
    return attempts
