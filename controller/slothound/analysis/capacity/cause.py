"""Which gate breaks first, and where the requests that missed its limit spent their time."""

from collections.abc import Sequence
from statistics import mode

import numpy as np
import polars as pl

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import CapacityLimit, GateResult, LimitCause
from slothound.analysis.requests.limits import RequestLimit, request_limits
from slothound.analysis.requests.misses import concerned, over_limit
from slothound.analysis.requests.totals import FAILED
from slothound.figure_table import split_path
from slothound.ledger.freezes.prefills import find_prefills
from slothound.ledger.freezes.standstills import find_standstills
from slothound.ledger.freezes.stretches import Stretches
from slothound.records.steps import CONTEXT_ERROR
from slothound.scenario.gates import parse_gate
from slothound.scenario.sample_counts import FIRST_TOKEN
from slothound.text import one_line

# Figures that measure one cause themselves, by the start of their name.
_OF_FIGURE: dict[tuple[str, ...], LimitCause] = {
    ("freeze.", "stalled_by.", "first_token_wait.o", "time_split.prefill"): "prefill",
    ("queue.", "first_token_wait.queue", "time_split.queue"): "queueing",
    ("time_split.decode",): "decode",
}
_PARTS = ("queue_s", "prefill_s", "others_prefill_s", "decode_s")
_HELD_SHARE = 0.25  # of the time spent decoding; less is within the spread of the time per token
_OF_STREAMS = ("tpot", "gap")

c = pl.col


def first_limit(failed: Sequence[GateResult], attempts: Sequence[AttemptAnalysis]) -> CapacityLimit | None:
    """`failed` are the gates that the lowest failing value breaks, and `attempts` are that value's."""
    if not failed:
        return None
    gate = max(failed, key=_excess)
    parsed = parse_gate(gate.gate)
    client, figure = split_path(".".join(parsed.path))
    if (limit := request_limits(attempts[0].scenario).get(gate.gate)) is None:
        cause = next((cause for names, cause in _OF_FIGURE.items() if figure.startswith(names)), None)
        if not figure.startswith("gap.p"):
            return CapacityLimit(gate=gate, cause=cause or "unknown")
        limit = RequestLimit(gate.gate, client, "gap", 0, {"gap": float(parsed.value)})
    missed = pl.concat(_missed(limit, each) for each in attempts)
    errors = missed.filter(FAILED, ~c("outcome").is_in(["timed_out", "dropped"]))
    if 2 * errors.height > missed.height:
        error = mode(errors.select(pl.coalesce("error", c("outcome").cast(pl.String))).to_series())
        cause = "context" if CONTEXT_ERROR.search(error) else "errors"
        return CapacityLimit(gate=gate, cause=cause, requests=errors.height, error=one_line(error, 120))
    if 2 * (split := missed.drop_nulls("queue_s")).height <= missed.height:
        return CapacityLimit(gate=gate, cause="unknown", requests=missed.height)
    means = split.select(*_PARTS, "slower_s", "excess_s").mean().row(0, named=True)
    time = _time(limit, split)
    names = _PARTS[:3] if time in FIRST_TOKEN else _PARTS[2:] if time in _OF_STREAMS else _PARTS
    parts = {name: round(means[name], 4) for name in names}
    return CapacityLimit(gate=gate, cause=_cause(time, means), requests=split.height, **parts)


def _excess(result: GateResult) -> float:
    """How many times its limit a figure is off. Failed requests break every time's gate, so theirs comes first."""
    gate = parse_gate(result.gate)
    if isinstance(gate.value, str) or result.value is None:
        return 1
    value, limit = (1 - result.value, 1 - gate.value) if gate.path[-1] == "good_share" else (result.value, gate.value)
    value, limit = (limit, value) if gate.op[0] == ">" and gate.path[-1] != "good_share" else (value, limit)
    return value / max(limit, 1e-9)


def _time(limit: RequestLimit, missed: pl.DataFrame) -> str:
    """The time that most of them missed. A buffered answer is first shown when it is whole."""
    over = {name: (missed[_column(name)] > limit_s).sum() for name, limit_s in limit.times.items()}
    name = max(over, key=over.__getitem__, default="total")
    return "total" if name in FIRST_TOKEN and not missed["stream"].any() else name


def _column(time: str) -> str:
    return "gap_max_s" if time == "gap" else f"{time}_s"


def _cause(time: str, means: dict[str, float]) -> LimitCause:
    if time in FIRST_TOKEN:
        return "queueing" if means["queue_s"] > means["prefill_s"] + means["others_prefill_s"] else "prefill"
    if time in _OF_STREAMS:  # prefill, if the streams would have met the limit without the prompts of others
        least_s = max(means["excess_s"], _HELD_SHARE * means["decode_s"] * (time == "tpot"))
        return "prefill" if means["others_prefill_s"] >= least_s > 0 else "decode"
    added: dict[LimitCause, float] = {"decode": means["slower_s"], "queueing": means["queue_s"]}
    added["prefill"] = means["others_prefill_s"]
    if max(added.values()) < means["excess_s"] / 2:  # the load added little, so the request's own work is too long
        added = {"decode": means["decode_s"], "prefill": means["prefill_s"]}
    return max(added, key=added.__getitem__)


def _missed(limit: RequestLimit, analysis: AttemptAnalysis) -> pl.DataFrame:
    """With a column for each of _PARTS, which are null where the wait cannot be split."""
    requests, scenario = analysis.records.requests, analysis.scenario
    streams = c("last_token_at") - c("first_token_at")
    span_s = pl.coalesce(streams, "server_decode_s", 0.0)
    quickest_s = pl.coalesce(c("tpot_s").min(), (c("server_decode_s") / c("output_tokens")).min())
    requests = requests.with_columns(span_s=span_s, least_s=(quickest_s * c("output_tokens")).fill_null(span_s))
    missed = requests.filter(concerned(limit), over_limit(limit, scenario) > 1)
    missed = missed.join(_waits(analysis), on="seed", how="left")
    # A stream stood still for a prefill no longer than it fell behind its usual pace.
    held_s = pl.min_horizontal("beside_s", (c("span_s") - c("usual_gap_s") * (c("frames") - 1)).clip(0))
    held_s = pl.when("stream").then(held_s).otherwise(0.0)
    excesses = [(c(_column(name)) - limit_s).clip(0) for name, limit_s in limit.times.items() if name != "tpot"]
    if "tpot" in limit.times:
        excesses.append((c("span_s") * (1 - limit.times["tpot"] / c("tpot_s"))).clip(0))
    before_s = 0 if limit.figure in _OF_STREAMS else c("others_prefill_s")
    return missed.with_columns(
        others_prefill_s=before_s + (0 if limit.figure in FIRST_TOKEN else held_s),
        decode_s=c("span_s") - held_s,
        slower_s=c("span_s") - held_s - c("least_s"),
        excess_s=pl.max_horizontal(0.0, *excesses),
    )


def _waits(analysis: AttemptAnalysis) -> pl.DataFrame:
    """Of each request whose wait for a first token can be split. One that gave up in the queue only waited."""
    requests, stall_s = analysis.records.requests, analysis.scenario.stall
    names = ("queue_s", "others_prefill_s", "prefill_s", "beside_s")
    if not (prefills := find_prefills(requests, find_standstills(requests, stall_s), stall_s)):
        return pl.DataFrame(schema={"seed": pl.Int64} | dict.fromkeys(names, pl.Float64))
    rows, reading = prefills.requests, Stretches.of(prefills.starts, prefills.ends)
    sent, answered = rows["sent_at"].to_numpy(), rows["end_at"].is_not_null().to_numpy()
    closed = np.minimum(rows["closed_at"].to_numpy(), analysis.attempt.stopped_at or np.inf)
    until, own_s = np.where(answered, prefills.ends, closed), prefills.own_s
    read_s = reading.seconds_in(sent, until)
    parts = until - sent - read_s, read_s - own_s, own_s, reading.seconds_in(until, closed)
    split = rows.select("seed", **{name: pl.Series(part.clip(0)) for name, part in zip(names, parts, strict=True)})
    return split.filter(prefills.split_known | ~answered)
