"""A request is closed while streams hold every slot, and one of them ends a while later.

The streamed and the buffered request have an experiment each: together they would use up an old llama-server's HTTP
threads, and blind the sampler. A prefill and a token or two do not count as being served.
"""

from slothound.audit import remedies
from slothound.audit.buffered import streaming
from slothound.audit.crowd import slots_to_fill
from slothound.audit.fate import Fate, Staged
from slothound.audit.hang_up import Scene, fate, manager
from slothound.audit.lab import Lab
from slothound.audit.sizing import SPEED_MARGIN
from slothound.audit.survey import once
from slothound.audit.trial import Reading
from slothound.formatting import plural

QUESTION = "Is a request that is closed while it is queued, streamed or buffered, dropped?"
_CLOSE_S = 0.5
_FEW_TOKENS, _MOMENT_S = 4, 0.25


def check(lab: Lab) -> Reading:
    streamed, buffered = _fate(lab, "streamed"), _fate(lab, "buffered")
    evidence = f"Closed in the queue, a buffered request {buffered.clause}. A streamed one {streamed.clause}"
    fates = {"streamed": streamed, "buffered": buffered}
    figures = {f"{form}.{name}": value for form, found in fates.items() for name, value in found.figures.items()}
    served = streamed.held or buffered.held
    remedy = streaming(streamed) if streamed.held else (*remedies.upgrade(lab.facts), *streaming(streamed))
    return Reading("fail" if served else "pass", evidence, lab.survey.witness, figures, remedy)


def _fate(lab: Lab, form: str) -> Fate:
    tokens = lab.survey.long_tokens(3)  # its own prefill and a canary's both come after its turn
    leaver = once("buffered", tokens, stream=form == "streamed", timeouts={"total": _CLOSE_S})
    company, prefill_s = slots_to_fill(lab) - 1, SPEED_MARGIN * lab.survey.first_token_s
    what = f"a {form} request that was closed in the queue"
    staged = manager(lab, Scene(f"queued-{form}", what, leaver, _CLOSE_S, company, queued=True, prefill_s=prefill_s))
    found, made = fate(lab, staged), _tokens_made(staged)
    if found.held:
        return found
    if made <= max(_FEW_TOKENS, _MOMENT_S * lab.survey.fastest_tokens_per_s):
        slot = ", though it did start in a slot" * bool(staged.trial.sightings(staged.leavers[0]))
        return found._replace(clause=found.clause + slot)
    clause = f"got a slot all the same, and the server made {plural(made, 'token')} for nobody before it noticed"
    return Fate(None, clause, {"tokens_for_nobody": made})


def _tokens_made(staged: Staged) -> int:
    """A slot shows the blocker's last count until the next prefill ends, so only a lower count is surely new."""
    trial = staged.trial
    blocker = trial.requests("blocker", "abandoned")[0]
    stale = max([blocker.frames, *(each.decoded or 0 for each in trial.sightings(blocker))])
    counts = (each.decoded or 0 for each in trial.sightings(staged.leavers[0]))
    return max((count for count in counts if count < stale), default=0)
