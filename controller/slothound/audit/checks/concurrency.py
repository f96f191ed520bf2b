"""As many streams as the server says it has slots are sent together. Where it says nothing, ever more are."""

from slothound.audit.experiments.concurrency import measure_concurrency
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, tokens_made
from slothound.audit.experiments.sizing import max_output
from slothound.audit.model import Conclusion, InvalidExperiment, Remedy, Unknown
from slothound.formatting import plural, seconds
from slothound.ledger.evidence import canary
from slothound.ledger.evidence.reading import SPEED_MARGIN
from slothound.scenario.model import GRACE_S
from slothound.servers.adapters import remedies_for

_CLIENT = "crowd"
_LEAST_TOKENS = 48
_REMEDY = (
    "Raise the limit that a proxy or gateway puts on requests at once (in nginx, limit_conn or max_conns) to the "
    "server's {slots} slots. If the limit is meant, give the server only {at_once}{setting}."
)


@asks("Does the server work on as many requests at once as it says?")
def concurrency(audit: AuditContext) -> Conclusion:
    slots = audit.facts.slots
    at_once = requests_at_once(audit)
    figures = {"slots": slots, "at_once": at_once}
    if not slots:
        full = measure_concurrency(audit).full
        more = "and one more had to wait or was refused" if full else "which is as many as the audit sent"
        evidence = f"The server worked on {plural(at_once, 'request')} at once, {more}. It does not tell its limit"
        return Conclusion("info", evidence, figures)
    if at_once >= slots:
        return Conclusion("pass", f"The server has {plural(slots, 'slot')}, and worked on {at_once} at once", figures)
    if at_once == _users(audit):
        raise Unknown(
            f"the server worked on all the {at_once} requests that the audit sent, but it has {slots} slots",
            "Give it fewer slots for the audit" if audit.options.thorough else "Use --thorough, which sends more",
        )
    result = _hold(audit, at_most=at_once)
    refusal = next((each.error for each in result.requests if each.outcome == "rejected"), None)
    rest = f"were refused ({refusal})" if refusal else f"got no token in {seconds(_hold_s(audit, patient=True))}"
    evidence = (
        f"The server says that it has {slots} slots, but of {_users(audit)} streams it worked on only {at_once} at "
        f"once. The others {rest}"
    )
    setting = remedies_for(audit.facts).parallel_setting
    text = _REMEDY.format(slots=slots, at_once=at_once, setting=f" ({setting})" * bool(setting))
    return Conclusion("fail", evidence, figures, (Remedy(text),))


def requests_at_once(audit: AuditContext) -> int:
    """Fewer than the server's slots only if a second, longer experiment agrees."""
    if not audit.facts.slots or audit.sizing.bursts:
        return measure_concurrency(audit).at_once
    if (first := _running(_hold(audit))) == _users(audit):
        return first
    result = _hold(audit, at_most=first)
    if (second := _running(result)) == _users(audit):
        return second
    audit.require_no_other_traffic(result)
    if not any(each.outcome == "rejected" for each in result.requests):
        _require_others_waited(result, _hold_s(audit, patient=True))
    if not second or second < first:
        raise InvalidExperiment(f"the server worked on {first} requests at once, and then on {second}")
    return second


def _require_others_waited(result: ExperimentResult, hold_s: float) -> None:
    """The control: the streams that ran got tokens throughout, so the server was not just slow to read the others."""
    for request in result.requests:
        if request.outcome == "completed":
            raise Unknown(
                f"a stream ended after {tokens_made(request):,} tokens, too soon to show that others waited for it",
                "Give each slot more context, or audit it with a model that writes for longer",
            )
    flowed = [
        (last_at - first_at) - (each.gap_max_s or 0)
        for each in result.requests
        for first_at, last_at in canary.token_spans([each])
    ]
    if min(flowed, default=0) < hold_s / 2:
        raise InvalidExperiment("the server was still reading the prompts when the experiment ended")


def _users(audit: AuditContext) -> int:
    return min(audit.facts.slots or 1, audit.options.stream_counts[-1] - 1)


def _hold_s(audit: AuditContext, *, patient: bool) -> float:
    startup_s = audit.sizing.startup_s(_users(audit))
    return SPEED_MARGIN * startup_s + GRACE_S if patient else startup_s


def _hold(audit: AuditContext, at_most: int | None = None) -> ExperimentResult:
    """The streams all stay until the same moment. `at_most`: so few ran before, and these stay for longer."""
    sizing, users, patient = audit.sizing, _users(audit), at_most is not None
    hold_s = _hold_s(audit, patient=patient)
    tokens = sizing.tokens_for(2 * SPEED_MARGIN * hold_s)
    if sizing.slot_context:  # it may be one context for all
        tokens = min(tokens, max(_LEAST_TOKENS, max_output(sizing.slot_context // (at_most or users))))
    client = one_request("abandoning", tokens, after=hold_s, users=users)
    return audit.run(Experiment("all-slots" + "-longer" * patient, {_CLIENT: client}, may_be_refused=True))


def _running(result: ExperimentResult) -> int:
    return canary.at_once(canary.token_spans(result.expect(_CLIENT, "abandoned", "completed", "rejected")))
