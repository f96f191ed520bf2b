"""What hang-ups can do to a server for good: a slot that is stuck, or capacity that never comes back.

Either one would make every later experiment invalid, so it ends the audit, unless slothound can start the server again.
"""

from slothound.audit import remedies
from slothound.audit.experiments.concurrency import CapacityLoss
from slothound.audit.experiments.context import AuditContext, ServerHung
from slothound.audit.experiments.plan import ClientName, Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, closed_at
from slothound.audit.model import CLIENT_SOURCE, CheckFailed, CheckFigures, Conclusion, ServerUnusable
from slothound.formatting import seconds
from slothound.records.types import Request

_PAUSES_S = (0, 2, 4, 8, 16, 32)  # in all, longer than the minute over which most rate limits count
_FLOWING_S = 0.5
_STILL_LOST = "The capacity that the hang-ups took has not come back."


def run_and_recover(audit: AuditContext, experiment: Experiment, what: str) -> ExperimentResult:
    """Runs it, and makes sure that the server got over it. `what` names the request that hangs up."""
    reused = experiment.name in audit.results
    try:
        result = audit.run(experiment)
    except ServerHung as hung:
        result = audit.results[experiment.name]
        if _hang_ups_had_tokens(result):  # or it had hung before anyone hung up
            require_no_stuck_slot(audit, result, what)
        if not _dates_from_close(result):
            raise
        evidence = f"{what} had tokens until its close, and no later request got one. {hung.state}"
        raise CheckFailed(_lost(evidence, {}), None if audit.facts.command else _STILL_LOST) from None
    audit.evidence.require_recovery(result, what, reused=reused)
    return result


def stuck_slot(audit: AuditContext, evidence: str, stuck_s: float) -> CheckFailed:
    conclusion = Conclusion("fail", evidence, {"stuck_s": stuck_s}, (remedies.STUCK,), "stuck", audit.evidence.source)
    return CheckFailed(conclusion, None if audit.facts.command else "A slot is stuck, and waiting will not free it.")


def require_no_stuck_slot(audit: AuditContext, result: ExperimentResult, what: str) -> None:
    stuck = {hang_up.seed for hang_up in result.analysis.snapshot.hang_ups if hang_up.stuck}
    last_at = max((sample.sent_at for sample in result.slot_samples), default=0)
    for request in result.requests:
        busy = [each for each in result.samples_of(request) if each.busy] if request.seed in stuck else []
        if busy and busy[-1].sent_at == last_at:
            still_s = last_at - next(each.answered_at for each in busy if each.decoded == busy[-1].decoded)
            who = what if request.client == ClientName.HANG_UP else "a stream that was closed"
            evidence = (
                f"{who} left slot {busy[-1].slot} stuck: it was still taken {seconds(last_at - closed_at(request))} "
                f"after the close, and had made no token for {seconds(still_s)}"
            )
            raise stuck_slot(audit, evidence, still_s)


def lost_capacity(audit: AuditContext, result: ExperimentResult, loss: CapacityLoss, what: str) -> Exception:
    """A server may also hang, or reach a rate limit, for reasons of its own. So the loss must date from the close."""
    all_lost = _dates_from_close(result) or (loss.refusal and not _served_since(result))
    if any(map(_refused, result.requests_of(ClientName.HANG_UP))) or not (loss.at_once or all_lost):
        return ServerUnusable(f"The server stopped serving: {loss.clause}.")
    evidence = f"{what} did not give its place back. Afterwards, {loss.clause}"
    figures = {"slots_before": loss.slots, "slots_after": loss.at_once, "watched_s": loss.watched_s}
    return CheckFailed(_lost(evidence, figures, audit.evidence.source), _STILL_LOST)


def _lost(evidence: str, figures: CheckFigures, source: str = CLIENT_SOURCE) -> Conclusion:
    return Conclusion("fail", evidence, figures, (remedies.LOST_CAPACITY,), "lost_capacity", source)


def _hang_ups_had_tokens(result: ExperimentResult) -> bool:
    closed = result.requests_of(ClientName.HANG_UP)
    return any(each.frames or any(sample.decoded for sample in result.samples_of(each)) for each in closed)


def _served_since(result: ExperimentResult) -> bool:
    since_at = max(map(closed_at, result.requests_of(ClientName.HANG_UP)), default=0) + _FLOWING_S
    return any((each.last_token_at or 0) > since_at for each in result.requests)


def _dates_from_close(result: ExperimentResult) -> bool:
    """Whether the server was seen to generate up to the hang-ups, and never after them."""
    closed = result.requests_of(ClientName.HANG_UP)
    flowing = all(each.last_token_at and closed_at(each) - each.last_token_at < _FLOWING_S for each in closed)
    return bool(closed) and flowing and not _served_since(result)


def _refused(request: Request) -> bool:
    return (request.status or 0) >= 400


def may_have_stopped(requests: list[Request]) -> bool:
    """Whether an experiment with these requests leaves it open that the server has stopped serving."""
    return any(map(_refused, requests)) or not all(each.frames or each.outcome == "completed" for each in requests)


def require_service(audit: AuditContext) -> None:
    """Asks for two tokens, with nothing else of ours in flight, until the server gives them."""
    hang_ups, refused = sum(len(result.closed_early) for result in audit.history), []
    for pause_s in _PAUSES_S:
        probe = Experiment("still-serving", {"probe": one_request("fast", 2, start_after=pause_s)}, may_be_refused=True)
        request = audit.run(probe, again=True).requests[-1:]
        if request and request[0].outcome == "timed_out":
            raise ServerUnusable(f"The server stopped serving: it made no token in {seconds(request[0].total_s)}.")
        if not (request and _refused(request[0])):
            return
        refused += request
    watched_s = closed_at(refused[-1]) - refused[0].due_at
    clause = f"it refused every request for {seconds(watched_s)}, with nothing of ours in flight ({refused[-1].error})"
    if not (hang_ups and all(each.outcome == "rejected" for each in refused)):
        raise ServerUnusable(f"The server stopped serving: {clause}.")
    evidence = f"the server took our requests until the audit had hung up on {hang_ups:,} of them. Then {clause}"
    raise CheckFailed(_lost(evidence, {"watched_s": watched_s}), _STILL_LOST)
