"""What the dashboards show. After a change here, write them again: .venv/bin/python dashboards/build.py [FOLDER]"""

import json
import sys
from pathlib import Path

from panels import (
    VERDICT_WORDS,
    Json,
    Query,
    bars,
    dashboard,
    graph,
    number,
    row,
    table,
    timeline,
    watch_dashboard,
    word,
)

from slothound.analysis.watched.episodes import KINDS, OF_LOAD
from slothound.figure_table import FIGURES
from slothound.ledger.slot_time import STATES

SHARE, SECONDS, BYTES, COUNT = "percentunit", "s", "decbytes", "locale"
TOKEN_RATE, CORES = "suffix: tokens/s", "suffix: cores"
BY_CELL = "cell settings run"
LATEST = "latest = true"
LATEST_UNPACED = f"{LATEST} AND paced = false"
MEASURED = "counted = true AND phase = 'measure'"
UNPACED = f"{MEASURED} AND paced = false"


def share(field: str) -> str:
    return f'sum("{field}") / sum("slot_s")'


def fields(columns: dict[str, str]) -> dict[str, str]:
    return {name: f'"{field}"' for name, field in columns.items()}


def unit_of(path: str) -> str:
    """Grafana's name for a summary figure's unit."""
    figure = FIGURES[path]
    return SHARE if figure.is_share else {"seconds": SECONDS, "tokens/s": TOKEN_RATE}.get(figure.unit, "short")


def cell_bars(title: str, description: str, path: str, colour: str = "blue") -> Json:
    query = Query("cell_summary", fields({path: path}), BY_CELL, LATEST)
    return bars(title, description, query, unit_of(path), colour=colour)


def client_bars(title: str, description: str, path: str, where: str, colour: str = "blue") -> Json:
    query = Query("client_summary", fields({path: path}), "client mode cell", where)
    return bars(title, description, query, unit_of(path), colour=colour)


def figures(
    title: str, description: str, measurement: str, by: str, columns: dict[str, str], where: str = LATEST
) -> Json:
    """A table of summary fields. Shares and times are shown with their unit, and a rate has its own in its heading."""
    units = {name: unit_of(path) for name, path in columns.items() if path in FIGURES}
    shown = {name: unit for name, unit in units.items() if unit in (SHARE, SECONDS)}
    return table(title, description, Query(measurement, fields(columns), by, where), shown)


def worker_graph(title: str, description: str, name: str, field: str, unit: str) -> Json:
    return graph(title, description, Query("generator", {name: f'max("{field}")'}, "worker", where=""), unit, width=6)


def request_points(
    title: str, description: str, columns: dict[str, str], where: str, unit: str, width: int = 8
) -> Json:
    return graph(title, description, Query("request", columns, "client", where), unit, width, "points")


SOURCE = word(
    "Source",
    "A simulated run's figures are the simulator's, and say nothing about a real server.",
    Query("attempt", {"source": 'max("is_simulated")'}, where=""),
    {"1": ("SIMULATED", "orange"), "0": ("Measured", "blue")},
    width=4,
)
VERDICT = word(
    "Verdict",
    "LEAK: a slot was proven busy for nobody. CLEAN: a leak would have shown. UNKNOWN: too little evidence, or the "
    "cell is still running. INVALID: no attempt of the cell can be trusted.",
    Query("cell_ledger", {"verdict": 'max("rank")'}, "cell settings", where=""),
    VERDICT_WORDS,
    width=20,
)
ATTEMPTS = table(
    "Attempts",
    "Each execution of a cell. A void one is in no figure about the server. Click a status to show its time.",
    Query(
        "attempt",
        fields({"repeat": "repeat", "status": "status", "problem": "problem", "from": "from_ms", "to": "to_ms"}),
        "run cell settings attempt",
        where="",
    ),
    {},
)
GENERATOR = [
    row("The generator's health"),
    worker_graph(
        "Worker CPU", "A worker has one core. Near 1 it delays what it measures: add workers.", "cpu", "cpu", CORES
    ),
    worker_graph(
        "Loop delay",
        "How long an event waited for a worker, at worst. A cell in which the generator lagged is invalid.",
        "delay",
        "loop_delay_max_s",
        SECONDS,
    ),
    worker_graph("Requests in flight", "Open requests on each worker.", "requests", "in_flight", COUNT),
    worker_graph("Worker memory", "Each worker's resident memory.", "memory", "rss_bytes", BYTES),
    ATTEMPTS,
]

LEAKS = [
    SOURCE,
    VERDICT,
    table(
        "Verdict by client",
        "The evidence for each verdict or, for UNKNOWN, what would settle it.",
        Query("client_ledger", {"verdict": 'max("rank")', "reason": '"reason"'}, "cell settings client", where=""),
        {},
    ),
    timeline(
        "Slots",
        "What each slot did, and for which client. Blocked: making no tokens during a neighbour's prefill. "
        "Orphaned: busy after its client left. Pinned: waiting for a slow reader. "
        "Leaked: orphaned or pinned beyond the grace period. Each second shows its longest state.",
        Query("slot", {"state": 'last("label")'}, "slot"),
    ),
    bars(
        "Leaked share",
        "Of all slot time in the cell's window: the estimate, and the bounds that the evidence allows.",
        Query(
            "cell_ledger",
            {"at least": share("leaked_s.low"), "estimate": share("leaked_s"), "at most": share("leaked_s.high")},
            "cell",
        ),
        SHARE,
        colour="red",
    ),
    bars(
        "Leaked share by client",
        "Each client's leaked time, as a share of all slot time in the cell's window.",
        Query("client_ledger", {"leaked": share("leaked_s")}, "cell client"),
        SHARE,
        colour="red",
    ),
    bars(
        "Tokens for nobody",
        "Generated after their client had hung up.",
        Query("client_ledger", {"tokens": 'sum("tokens_for_nobody")'}, "cell client"),
        COUNT,
        colour="orange",
    ),
    graph(
        "Leaked share over time",
        "The share of all slots that each client leaked.",
        Query("client_time", {"leaked": share("leaked_s")}, "client"),
        SHARE,
        width=12,
        style="stack",
    ),
    graph(
        "Slot time by state",
        "The states sum to 100%. Leaked time is the part of orphaned and pinned time beyond the grace period.",
        Query("cell_time", {state: share(f"{state}_s") for state in STATES}),
        SHARE,
        width=12,
        style="stack",
    ),
    graph(
        "Release lag",
        "A poll saw the slot free within this long of a hang-up, drawn at the hang-up. It is an upper bound: polls "
        "are up to 2 s apart, and the slot may have been freed at once.",
        Query("hang_up", {"freed within": 'max("release_lag_s.high")'}, "client"),
        SECONDS,
        style="points",
    ),
    graph(
        "Queue depth",
        "Requests waiting for a slot, and those in one. The server needs --metrics.",
        Query("server", {"queued": 'max("queued")', "running": 'max("running")'}),
        COUNT,
    ),
    graph(
        "Server memory",
        "The server's resident memory and the machine's free memory, when the server is on the controller's machine.",
        Query("server", {"resident": 'max("server_rss_bytes")', "free": 'min("free_bytes")'}),
        BYTES,
    ),
    *GENERATOR,
]

STREAMING = [
    SOURCE,
    VERDICT,
    figures(
        "Latency by client",
        "From each finished cell's summary. A p95 needs 72 samples to be bounded. Paced readers are left out: their "
        "times are their own.",
        "client_summary",
        "cell settings client mode",
        {
            "TTFT p50": "ttft.p50",
            "TTFT p95": "ttft.p95",
            "TTFT samples": "ttft.n",
            "per token p50": "tpot.p50",
            "gap p99": "gap.p99",
            "gap max": "gap.max",
            "stalls": "stalls",
            "total p50": "total.p50",
            "errors": "error_share",
        },
        LATEST_UNPACED,
    ),
    request_points(
        "Time to first token",
        "Of the measured requests sent in each interval, once they have ended. Buffered requests have none.",
        {"median": 'median("ttft_s")', "max": 'max("ttft_s")'},
        UNPACED,
        SECONDS,
        width=12,
    ),
    request_points(
        "Longest chunk gap",
        "The longest silence inside a stream, drawn at the request's start.",
        {"gap": 'max("gap_max_s")'},
        UNPACED,
        SECONDS,
        width=12,
    ),
    row("Who froze whom"),
    bars(
        "Stalled by",
        "The time for which each client's streams stood still during another's prefills, in the finished attempts.",
        Query("freeze", {"stalled": 'sum("stalled_s")'}, "cell client cause"),
        SECONDS,
        width=12,
        colour="orange",
    ),
    graph(
        "Freezes",
        "The longest that a stream stood still during one client's prefill, drawn at its start. A smaller batch size "
        "cuts one long freeze into many short ones.",
        Query("freeze", {"longest": 'max("longest_s")'}, "client cause"),
        SECONDS,
        width=12,
        style="points",
    ),
    figures(
        "Freezes and the wait for a first token",
        "The longest freeze, and the share of its streams' time that freezes took. Then the mean wait for a first "
        "token in three parts: in the queue, while the server read other prompts, and for its own prompt.",
        "client_summary",
        "cell settings client",
        {
            "longest freeze": "freeze.longest_s",
            "frozen": "freeze.share",
            "queue": "first_token_wait.queue_s",
            "other prefills": "first_token_wait.others_prefill_s",
            "own prefill": "first_token_wait.own_prefill_s",
        },
    ),
    row("Abandonment and memory"),
    graph(
        "Outcomes",
        "Measured requests by how they ended, drawn at their start. `abandoned` is a hang-up on purpose.",
        Query("request", {"requests": 'count("seed")'}, "outcome", MEASURED),
        COUNT,
        style="stack",
    ),
    request_points(
        "Held bytes",
        "The most that a client's parser held at once in one request.",
        {"held": 'max("held_peak_bytes")'},
        MEASURED,
        BYTES,
    ),
    request_points(
        "Unread bytes",
        "The most that lay in a slow reader's socket, waiting to be read.",
        {"unread": 'max("unread_peak_bytes")'},
        MEASURED,
        BYTES,
    ),
    figures(
        "Abandonment",
        "Who gave up, who left before a first token, the wait by which half would have left, and the share of "
        "generated tokens that nobody read.",
        "client_summary",
        "cell settings client",
        {
            "requests": "requests",
            "abandoned": "outcomes.abandoned",
            "timed out": "outcomes.timed_out",
            "left while waiting": "abandonment.left_share",
            "half left by": "abandonment.half_left_s",
            "tokens unread": "cost.unread_share",
        },
    ),
    row("Streamed against buffered"),
    client_bars(
        "Wait for the first text",
        "The median until the consumer had any text: the first token if streamed, the whole answer if buffered.",
        "first_shown.p50",
        LATEST_UNPACED,
    ),
    client_bars("Total time", "The median, of completed requests.", "total.p50", LATEST_UNPACED),
    client_bars(
        "Throughput by client",
        "Tokens produced for each client in the window. One rule serves streamed and buffered requests.",
        "tokens_per_s",
        LATEST,
        "green",
    ),
    *GENERATOR,
]

SWEEPS = [
    SOURCE,
    word(
        "Verdict by cell and run",
        VERDICT["description"],
        Query("cell_ledger", {"verdict": 'max("rank")'}, BY_CELL, where=""),
        VERDICT_WORDS,
        width=20,
    ),
    figures(
        "Cells",
        "Each finished cell of the chosen runs, pooled over its valid repeats. An invalid cell has no figures.",
        "cell_summary",
        BY_CELL,
        {
            "verdict": "verdict",
            "valid": "valid",
            "requests": "requests",
            "tokens/s": "tokens_per_s",
            "tokens/s from": "tokens_per_s.low",
            "tokens/s to": "tokens_per_s.high",
            "leaked": "leaked_share",
            "TTFT p50": "ttft.p50",
            "TTFT p95": "ttft.p95",
            "TTFT samples": "ttft.n",
            "errors": "error_share",
        },
    ),
    cell_bars(
        "Throughput",
        "Tokens produced for clients in the window. The table above has the 95% interval.",
        "tokens_per_s",
        "green",
    ),
    cell_bars(
        "Goodput",
        "The tokens of requests that completed within the scenario's targets.",
        "goodput_tokens_per_s",
        "green",
    ),
    cell_bars(
        "Leaked slot time",
        "Orphaned or pinned beyond the grace period, as a share of all slot time.",
        "leaked_share",
        "red",
    ),
    cell_bars(
        "TTFT p95", "Without paced readers. With under 72 samples it is little more than the longest.", "ttft.p95"
    ),
    cell_bars(
        "Error share",
        "Of the requests that ended. Timeouts and rejections count; hang-ups on purpose do not.",
        "error_share",
        "orange",
    ),
    cell_bars("Mean queue depth", "Requests waiting for a slot. The server needs --metrics.", "queue.mean"),
    figures(
        "Clients",
        "The same cells, by client. A paced reader's times are its own, not the server's.",
        "client_summary",
        "cell settings client run",
        {
            "verdict": "verdict",
            "kind": "kind",
            "paced": "paced",
            "requests": "requests",
            "tokens/s": "tokens_per_s",
            "leaked": "leaked_share",
            "freed within p50": "release_lag.p50",
            "TTFT p95": "ttft.p95",
            "total p95": "total.p95",
        },
    ),
    *GENERATOR,
]


def watched(measurement: str, columns: dict[str, str], by: str = "", where: str = "") -> Query:
    return Query(f"watch_{measurement}", columns, by, where, in_range=True)


def sums(columns: dict[str, str]) -> dict[str, str]:
    return {name: f'sum("{field}")' for name, field in columns.items()}


def episodes(title: str, description: str, kinds: list[str], limit: int, height: int) -> Json:
    columns = {"cost": f'top("cost_s", {limit})'}
    columns |= fields({"episode": "kind", "lasted": "lasted_s", "client": "caused_by", "what happened": "sentence"})
    query = watched("episode", columns, where=f'"kind" =~ /^({"|".join(kinds)})$/')
    return table(title, description, query, {"cost": SECONDS, "lasted": SECONDS}, height, worst="cost")


def culprits(title: str, description: str, field: str, colour: str) -> Json:
    query = watched("client", sums({"cost": field}), "client", f'"{field}" > 0')
    return bars(title, description, query, SECONDS, colour=colour)


VERDICT_TIME = sums({verdict: f"verdict_s.{verdict}" for verdict in ("leak", "clean", "unknown")})
EPISODE_COUNTS = sums({kind.replace("_", " "): f"episodes.{kind}" for kind in KINDS})
WATCH = [
    row("The week at a glance"),
    word(
        "Watched server",
        "The simulator's figures say nothing about a real server.",
        watched("period", {"source": 'max("is_simulated")'}),
        {"1": ("SIMULATED", "orange"), "0": ("Real", "blue")},
        width=4,
    ),
    number(
        "Time by verdict on leaks",
        "The length of the periods with each verdict. Leak: a slot was proven busy for a client that had hung up. "
        "Clean: a leak would have shown. Unknown: too little evidence.",
        watched("period", VERDICT_TIME),
        SECONDS,
        width=8,
    ),
    number(
        "Slot time leaked",
        "Of all slot time, what ran on for clients that had hung up. It is an estimate, which only a period with the "
        "verdict leak proves. It is empty where nothing could tell.",
        watched("period", {"leaked": share("leaked_s")}),
        SHARE,
        width=4,
    ),
    number(
        "Time without evidence",
        "Not watched: the watch was not running, or its machine slept. Neither is counted as idle time.",
        watched("period", sums({"not watched": "gap_s", "server down": "down_s"})),
        SECONDS,
        width=8,
    ),
    number("Episodes", "Each is one stretch of trouble.", watched("period", EPISODE_COUNTS), COUNT, width=24),
    graph(
        "Each period's slot time",
        "Serving: for a client that is there. Blocked: standing still while another prompt is read. Orphaned: after "
        "its client hung up. Foreign: busy, and nothing tells whether its client is there. No bar: no watch ran.",
        watched("period", {state: share(f"{state}_s") for state in STATES}),
        SHARE,
        width=24,
        style="stack",
    ),
    graph(
        "Each period's verdict",
        "On leaks. A bar is as high as its period is long.",
        watched("period", VERDICT_TIME),
        SECONDS,
        style="stack",
    ),
    graph(
        "Each period's episodes",
        "An episode counts in the period in which it began.",
        watched("period", EPISODE_COUNTS),
        COUNT,
        style="stack",
    ),
    graph(
        "Each period's longest queue",
        "It is empty if the server has no gauge of its queue.",
        watched("period", {"requests": 'max("most_queued")'}),
        COUNT,
        style="stack",
    ),
    row("The worst episodes"),
    episodes(
        "Most slot time lost",
        "Leaks, freezes, lost prompt caches, restarts and a wedged server. The cost is time summed over slots.",
        [kind for kind in KINDS if kind not in OF_LOAD],
        limit=20,
        height=12,
    ),
    episodes("Longest waits", "The cost is the time that all queued requests waited.", ["queueing"], limit=5, height=7),
    row("Who caused them"),
    culprits("Who leaked", "Slot time for which its requests ran on after it hung up.", "cost_s.leak", "red"),
    culprits("Who froze others", "Slot time that stood still while its prompts were read.", "cost_s.freeze", "orange"),
    culprits("Whose cache was lost", "Slot time spent on reading its prompts again.", "cost_s.lost_cache", "yellow"),
    table(
        "Episodes by client",
        "A client is an address, with its process where that could be seen. One that caused nothing is left out.",
        watched(
            "client",
            sums({"leaked": "cost_s.leak", "leaked requests": "leaked_requests", "leaks": "episodes.leak"})
            | sums({"freezes": "episodes.freeze", "lost caches": "episodes.lost_cache", "queues": "episodes.queueing"}),
            "client",
        ),
        {"leaked": SECONDS},
        worst="leaked",
    ),
]

DASHBOARDS = {
    "slot-leaks.json": dashboard("slothound-leaks", "Slot leaks", "Who held each slot, and was anyone there?", LEAKS),
    "streaming.json": dashboard("slothound-streaming", "Streaming experience", "What the clients saw.", STREAMING),
    "sweeps.json": dashboard("slothound-sweeps", "Sweeps", "Cells and runs side by side.", SWEEPS, several_runs=True),
    "watch.json": watch_dashboard("slothound-watch", "Ops review", "What the real clients did to the server.", WATCH),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, document in DASHBOARDS.items():
        (folder / name).write_text(json.dumps(document, indent=1) + "\n")
