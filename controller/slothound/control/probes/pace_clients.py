"""The clients by which a run's probe and an audit time the server's pace. ledger/evidence/pace.py reads them."""

import math
from typing import Any

from slothound.ledger.evidence import pace
from slothound.ledger.evidence.probe import CROWD, REFERENCE
from slothound.ledger.evidence.reading import SPEED_MARGIN

PROMPT_TOKENS = 64
ASSUMED_CONTEXT = 2048  # of a server that does not tell
LIMIT_S = 120  # of any one request
_REFERENCE_S, _CROWD_S = 0.1, 0.3  # what their answers would take alone
_TIMED_S = 3  # allowed for the references after a hang-up


def streams(tokens: int, **keys: object) -> dict[str, Any]:
    limits = {"max_requests": 1, "timeouts": {"total": LIMIT_S}}
    return {"kind": "fast", "workload": {"output_tokens": tokens}, **limits, **keys}


def reference(token_s: float, **keys: object) -> dict[str, dict[str, Any]]:
    """Short streams, one after another. `token_s` is the server's time per token alone."""
    tokens = min(max(round(_REFERENCE_S / token_s), 8), 64)
    return {REFERENCE: streams(tokens, max_requests=pace.REFERENCES, **keys)}


def crowd(token_s: float, users: int = pace.HANG_UPS + 1) -> dict[str, dict[str, Any]]:
    return {CROWD: streams(min(max(round(_CROWD_S / token_s), 24), 256), users=users)}


def lasting_tokens(until_s: float, token_s: float, first_token_s: float) -> int:
    """For an answer that must still be running when the evidence is read, which begins `until_s` after the request."""
    return math.ceil(SPEED_MARGIN * (until_s + max(_TIMED_S, 8 * first_token_s)) / token_s)
