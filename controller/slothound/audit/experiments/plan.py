"""What an experiment sends, and when it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slothound.recording.observer import LiveAttempt

REQUEST_LIMIT_S = 120
ClientSettings = dict[str, Any]  # as in a scenario file
StopCondition = Callable[[LiveAttempt], bool]


class AuditClient:
    """As run folders store them."""

    HANG_UP = "leaver"
    NEIGHBOUR = "company"  # streams beside the hang-up
    BLOCKER = "blocker"  # holds the last slot, so that a request has to queue


def one_request(kind: str, tokens: int, prompt_tokens: int | None = None, **keys: object) -> ClientSettings:
    """A client whose users each send one request, bounded in tokens and in time."""
    workload = {"output_tokens": tokens} | ({"prompt_tokens": prompt_tokens} if prompt_tokens else {})
    return {"kind": kind, "max_requests": 1, "workload": workload, "timeouts": {"total": REQUEST_LIMIT_S}, **keys}


@dataclass(frozen=True)
class Experiment:
    name: str  # run folders store it, and a report finds the experiment's records by it
    clients: dict[str, ClientSettings]
    duration_s: float | None = None  # None: until every client is done
    stop_when: StopCondition | None = None  # ends it sooner
    silence_s: tuple[float, float] | None = None  # between polls, in place of the sampler's safe pace
    probe_health: bool = False  # call /health throughout; a server that hangs is then a result, and no fault
    patience_s: float = 0  # for so long, a sound server may make no token for us
    idle_timeout_s: float | None = None  # the longest wait for the server to go idle afterwards
    may_be_refused: bool = False  # a server that refuses all of it is a result too
    text_seed: int | None = None  # every client asks at temperature 0, and those with the usual prompt send this text
    direct: bool = False  # straight to the server that is polled, past any gateway or proxy


@dataclass(frozen=True)
class HangUpPlan:
    name: str
    what: str  # names the request that hangs up
    client: ClientSettings  # it closes by itself, `close_s` after it asks
    close_s: float
    neighbours: int = 0  # other clients' streams, which run throughout
    queued: bool = False  # a blocker holds the last slot until well after the close
    neighbour_queued: bool = False  # the neighbour asks second, and waits for this request's slot
    prefill_s: float = 0  # what its prefill may still take after the close, or after its turn
    silence_s: tuple[float, float] | None = None
    direct: bool = False
