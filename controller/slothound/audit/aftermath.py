"""What hang-ups can do to a server for good: a slot that is stuck, or capacity that never comes back.

Either one would spoil every later experiment, so it ends the audit, unless slothound can start the server again.
"""

from slothound.audit import remedies
from slothound.audit.crowd import Shortfall, roll_call
from slothound.audit.lab import Experiment, Lab
from slothound.audit.survey import once
from slothound.audit.trial import Failed, Hung, Reading, Trial, Unusable, closed_at
from slothound.formatting import plural, seconds
from slothound.records.types import Request

_PAUSES_S = (0, 2, 4, 8, 16, 32)  # in all, longer than the minute over which most rate limits count
_GAUGE_MARGIN = 3
_FLOWING_S = 0.5
_LOST = "The capacity that the hang-ups took has not come back."


def run_hang_ups(lab: Lab, experiment: Experiment, what: str) -> Trial:
    """Runs it, and makes sure that the server got over it. `what` names the request that hangs up."""
    fresh = not lab.has_run(experiment.name)
    try:
        trial = lab.run(experiment)
    except Hung as hung:
        if _generated(hung.trial):  # or it had hung before anyone left
            _need_no_stuck_slot(lab, hung.trial, what)
        if not _dates_from_close(hung.trial):
            raise
        evidence = f"{what} had tokens until its close, and no later request got one. {hung.state}"
        reading = Reading("fail", evidence, "client", {}, remedies.LOST_CAPACITY, "lost_capacity")
        raise Failed(reading, None if lab.facts.command else _LOST) from None
    if lab.survey.witness == "slots":
        _need_no_stuck_slot(lab, trial, what)
    elif lab.survey.witness == "metrics":
        _need_gauge_to_fall(lab, trial, what)
    elif fresh and (shortfall := roll_call(lab, trial)):
        raise _lost_capacity(trial, shortfall, what)
    return trial


def _stuck(lab: Lab, evidence: str, figures: dict[str, float | None]) -> Failed:
    reading = Reading("fail", evidence, lab.survey.witness, figures, remedies.STUCK, "stuck")
    return Failed(reading, None if lab.facts.command else "A slot is stuck, and waiting will not free it.")


def _need_no_stuck_slot(lab: Lab, trial: Trial, what: str) -> None:
    stuck = {hang_up.seed for hang_up in trial.analysis.snapshot.hang_ups if hang_up.stuck}
    last_at = max((sample.sent_at for sample in trial.samples), default=0)
    for request in trial.all_requests:
        busy = [each for each in trial.sightings(request) if each.busy] if request.seed in stuck else []
        if busy and busy[-1].sent_at == last_at:
            still_s = last_at - next(each.answered_at for each in busy if each.decoded == busy[-1].decoded)
            evidence = (
                f"{what if request.client == 'leaver' else 'a stream that was closed'} left slot {busy[-1].slot} "
                f"stuck: it was still taken {seconds(last_at - closed_at(request))} after the close, and had made "
                f"no token for {seconds(still_s)}"
            )
            raise _stuck(lab, evidence, {"stuck_s": still_s})


def _need_gauge_to_fall(lab: Lab, trial: Trial, what: str) -> None:
    """A gauge does not show progress, but no answer can still be running long after it would have ended."""
    after = [poll for poll in trial.all_polls if poll.sent_at > trial.stopped_at]
    if lab.choices.shared or trial.foreign or not after or not all(poll.running for poll in after):
        return
    waited_s, work_s = after[-1].sent_at - trial.stopped_at, trial.unfinished_tokens / lab.survey.tokens_per_s
    if waited_s > _GAUGE_MARGIN * work_s > 0:
        evidence = (
            f"{what} left the server stuck: {seconds(waited_s)} after our last connection closed, /metrics still "
            f"counted {plural(after[-1].running or 0, 'running request')}, and what we left takes {seconds(work_s)}"
        )
        raise _stuck(lab, evidence, {"stuck_s": waited_s - work_s})


def gauge_wait_s(lab: Lab, tokens: int) -> float | None:
    """How long to wait for the gauge to fall after an experiment that asks for so many tokens in all."""
    return _GAUGE_MARGIN * tokens / lab.survey.tokens_per_s + 5 if lab.survey.witness == "metrics" else None


def _lost_capacity(trial: Trial, shortfall: Shortfall, what: str) -> Failed | Unusable:
    """A server may also hang, or reach a rate limit, for reasons of its own. So the loss must date from the close."""
    all_lost = _dates_from_close(trial) or (shortfall.refusal and not _served_since(trial))
    if any(map(_refused, _leavers(trial))) or not (shortfall.at_once or all_lost):
        return Unusable(f"The server stopped serving: {shortfall.clause}.")
    evidence = f"{what} did not give its place back. Afterwards, {shortfall.clause}"
    figures = {"slots_before": shortfall.slots, "slots_after": shortfall.at_once, "watched_s": shortfall.watched_s}
    reading = Reading("fail", evidence, "canary", figures, remedies.LOST_CAPACITY, "lost_capacity")
    return Failed(reading, _LOST)


def _leavers(trial: Trial) -> list[Request]:
    return [each for each in trial.all_requests if each.client == "leaver"]


def _generated(trial: Trial) -> bool:
    return any(each.frames or any(seen.decoded for seen in trial.sightings(each)) for each in _leavers(trial))


def _served_since(trial: Trial) -> bool:
    since_at = max(map(closed_at, _leavers(trial)), default=0) + _FLOWING_S
    return any((each.last_token_at or 0) > since_at for each in trial.all_requests)


def _dates_from_close(trial: Trial) -> bool:
    """Whether the server was seen to generate up to the hang-ups, and never after them."""
    leavers = _leavers(trial)
    flowing = all(each.last_token_at and closed_at(each) - each.last_token_at < _FLOWING_S for each in leavers)
    return bool(leavers) and flowing and not _served_since(trial)


def _refused(request: Request) -> bool:
    return (request.status or 0) >= 400


def in_doubt(trials: list[Trial]) -> bool:
    """Whether these experiments leave it open that the server has stopped serving."""
    requests = [request for trial in trials[-1:] for request in trial.all_requests]
    return any(map(_refused, requests)) or not all(each.frames or each.outcome == "completed" for each in requests)


def need_service(lab: Lab) -> None:
    """Asks for two tokens, with nothing else of ours in flight, until the server gives them."""
    hang_ups, refused = lab.hang_ups, []
    for pause_s in _PAUSES_S:
        probe = Experiment("still-serving", {"probe": once("fast", 2, start_after=pause_s)}, may_be_refused=True)
        request = lab.run(probe, again=True).all_requests[-1:]
        if request and request[0].outcome == "timed_out":
            raise Unusable(f"The server stopped serving: it made no token in {seconds(request[0].total_s)}.")
        if not (request and _refused(request[0])):
            return
        refused += request
    watched_s = closed_at(refused[-1]) - refused[0].due_at
    clause = f"it refused every request for {seconds(watched_s)}, with nothing of ours in flight ({refused[-1].error})"
    if not (hang_ups and all(each.outcome == "rejected" for each in refused)):
        raise Unusable(f"The server stopped serving: {clause}.")
    evidence = f"the server took our requests until the audit had hung up on {hang_ups:,} of them. Then {clause}"
    reading = Reading("fail", evidence, "client", {"watched_s": watched_s}, remedies.LOST_CAPACITY, "lost_capacity")
    raise Failed(reading, _LOST)
