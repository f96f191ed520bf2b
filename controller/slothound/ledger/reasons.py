"""Why a leak verdict is what it is. verdicts.py decides that, and report/findings/reason_wording.py has the words."""

from typing import Literal

from msgspec import Struct

LeakCause = Literal["generation", "prefill", "neighbour", "reader", "stuck"]
# For `leak`, the main cause. For `clean`, what the polls showed.
_Settled = LeakCause | Literal["cancelled", "released", "all_released", "by_client"]
# For `unknown`. These carry no number, so that one sentence is true of every cell that shares the reason.
_NoSlots = Literal["no_request", "no_poll", "no_echo", "fixed_seed", "seed_refused"]
_Doubtful = Literal[
    "too_brief", "outside_window", "elsewhere", "partly_elsewhere", "unobserved", "unwatched", "anonymous", "turnover"
]
_Untested = Literal["few_hang_ups", "short_outputs", "unknown_length", "never_in_slot", "never_released", "no_release"]
VerdictCode = _Settled | _NoSlots | _Doubtful | _Untested


class VerdictReason(Struct, frozen=True, tag=True):
    code: VerdictCode
    requests: int = 0  # that are proven to have leaked, or to have been cancelled or released
    unproven: int = 0  # that may have leaked too
    clients: tuple[tuple[str, "VerdictReason | str"], ...] = ()  # `by_client`: those that decide a cell's verdict
