"""The verdict of a client whose requests carry no id, so that no slot can be tied to them."""

from slothound.ledger.reasons import VerdictReason
from slothound.ledger.slot_time import Verdict
from slothound.protocol.dialects import DIALECTS
from slothound.records.types import Attempt

_NOT_ENDED_EARLY = {"completed", "cut", "lost"}


def judge(attempt: Attempt, client: str, outcomes: set[str]) -> tuple[Verdict, VerdictReason]:
    """Embeddings and scores are sent only once all the work is done, so there an answer is evidence by itself."""
    workload = attempt.scenario["clients"][client].get("workload", {})
    dialect = DIALECTS[workload.get("endpoint", "chat")]
    if not dialect.generates:
        answered = "completed" in outcomes and outcomes <= _NOT_ENDED_EARLY
        return ("clean", VerdictReason("answered")) if answered else ("unknown", VerdictReason("no_id_field"))
    if dialect.takes_sampling_ids and dialect.id_field not in workload.get("body", {}):
        return "unknown", VerdictReason("no_spare_field")
    return "unknown", VerdictReason("seed_refused" if "seed" in attempt.server.left_out else "fixed_seed")
