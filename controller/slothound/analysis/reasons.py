"""Why a figure is missing, a gate came out as it did, or a client got its diagnosis: a code and its numbers.

report/findings/ puts them into words. A `str` in their place is already worded: it was recorded with the run, or the
summary has been through `report.findings.registry.worded`.
"""

from typing import Literal

from msgspec import Struct

from slothound.ledger.reasons import VerdictReason

_OfRates = Literal["no_window", "cut_short", "no_token_count", "no_prompt_count", "unread_unknown", "cache_unknown"]
_OfTimes = Literal["no_sample", "no_timings", "never_idle", "job_unfinished", "burst_unfinished", "not_recovered"]
_OfStreams = Literal["gaps_not_recorded", "no_stream", "paced", "held_streams", "unwatched_prefills"]
_OfWaits = Literal["no_first_token", "unsplit_wait"]
_OfCache = Literal["nothing_reusable", "no_cache_count"]
_OfCells = Literal["invalid", "no_metrics", "no_output", "no_slots", "not_measured"]
MissingCode = _OfRates | _OfTimes | _OfStreams | _OfWaits | _OfCache | _OfCells


class MissingFigure(Struct, frozen=True, tag=True):
    code: MissingCode
    observed_s: float = 0  # for `not_recovered`
    problem: str = ""  # for `invalid`, as it was recorded


Reason = VerdictReason | MissingFigure | str


class GateReason(Struct, frozen=True):
    """What a gate's result rests on, besides its value, its bound and its doubt."""

    because: Reason = ""  # of the leak verdict, or of the missing figure
    verdict: str = ""  # for a gate on the verdict
    interrupted: bool = False
    unserved: int = 0  # requests that count as infinitely slow, if they are why the gate does not pass
    at_least: float | None = None  # the lower bound that proves a breach on too few samples
    samples: int = 0
    samples_needed: int = 0
    misses: int | None = None  # where the sequential test decided: how many of its `samples` missed the limit


class Symptoms(Struct, frozen=True):
    """The numbers behind a diagnosis. Its cause says which are set. Times and sizes are means over requests."""

    requests: int = 0  # that show the symptom
    among: int = 0
    share: float = 0
    errors: dict[str, int] = {}  # by outcome
    commonest_error: str | None = None
    wait_s: float = 0
    prefill_s: float = 0
    decode_s: float | None = None
    span_s: float = 0  # over which a stream was read, its longest gap, or the cell's orphaned prefill
    after_close_s: float = 0
    size_bytes: float = 0
    frames: float = 0
    reads: float = 0
    queued: float | None = None
    stalled_by: tuple[str, ...] = ()  # the clients whose prefills froze its streams, the worst first
    finished: bool = True
    rendered: bool = False
