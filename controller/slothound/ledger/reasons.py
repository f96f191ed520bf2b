"""Why a leak verdict is what it is. verdicts.py decides that, and report/findings/reason_wording.py has the words."""

from typing import Literal

from msgspec import Struct

LeakCause = Literal["generation", "prefill", "neighbour", "reader", "stuck"]
# For `leak`, the main cause. For `clean`, what the polls showed.
_Settled = LeakCause | Literal["cancelled", "released", "answered", "all_released", "by_client"]
# For `unknown`. These carry no number, so that one sentence is true of every cell that shares the reason.
_NoSlots = Literal["no_request", "no_poll", "no_echo", "fixed_seed", "seed_refused", "no_id_field", "no_spare_field"]
_Doubtful = Literal[
    "too_brief", "outside_window", "elsewhere", "partly_elsewhere", "unobserved", "unwatched", "anonymous", "turnover"
]
_Untested = Literal["few_hang_ups", "short_outputs", "unknown_length", "never_in_slot", "never_released", "no_release"]
# Where the server shows no slots: ledger/evidence/ decides these.
_SettledOutside = Literal["ran_on", "ran_from_queue", "stopped", "stopped_in_cell", "reader_released", "read_to_end"]
_Unprobed = Literal[
    "probe_off", "no_probe", "probe_unfinished", "probe_unsettled", "probe_answers_end", "probe_context"
]
_UnlikeProbe = Literal[
    "held_in_cell",
    "not_held_in_cell",
    "ends_in_grace",
    "in_prefill",
    "in_queue",
    "ended_by_server",
    "unseen_reader",
    "none_completed",
]
OutsideCode = _SettledOutside | _Unprobed | _UnlikeProbe
VerdictCode = _Settled | _NoSlots | _Doubtful | _Untested | OutsideCode
EvidenceKind = Literal["slots", "gauge", "sockets", "canary", "pace"]


class VerdictReason(Struct, frozen=True, tag=True):
    code: VerdictCode
    requests: int = 0  # that are proven to have leaked, or to have been cancelled or released
    unproven: int = 0  # that may have leaked too
    clients: tuple[tuple[str, "VerdictReason | str"], ...] = ()  # `by_client`: those that decide a cell's verdict
    evidence: EvidenceKind | None = None  # only from outside
    after_s: float = 0  # from a probe's hang-up: until when the server worked on, or by when it had stopped
    step: str | None = None  # how to make this server show its slots, as the run recorded it
