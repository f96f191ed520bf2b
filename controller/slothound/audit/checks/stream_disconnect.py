"""A stream is closed while it decodes."""

from dataclasses import replace

from slothound.audit import remedies
from slothound.audit.bystanders import beside_another_stream
from slothound.audit.hang_up import Scene, fate, leavers, manager, need_slot_before_close
from slothound.audit.lab import Lab
from slothound.audit.survey import once
from slothound.audit.trial import Reading, Spoiled, Unknown

QUESTION = "Does a stream that is closed while it decodes give up its slot, and harm nobody else?"
_WHAT = "a stream that was closed while it decoded"


def check(lab: Lab) -> Reading:
    try:
        found = _alone(lab)
    except Spoiled:
        raise
    except Unknown:
        _in_company(lab)  # harm to others shows even where the slots do not
        raise
    return replace(found, evidence=found.evidence + _in_company(lab)) if found.verdict == "pass" else found


def _in_company(lab: Lab) -> str:
    close_s = lab.survey.lead_s()
    leaver = once("abandoning", lab.survey.long_tokens(), after=close_s)
    return beside_another_stream(lab, "stream-closed", _WHAT, leaver, close_s)


def _alone(lab: Lab) -> Reading:
    survey, together = lab.survey, leavers(lab, 0)
    close_s, tokens = survey.lead_s(together), survey.long_tokens(together)
    leaver = once("abandoning", tokens, after=close_s, after_tokens=max(1, tokens // 8))
    staged = manager(lab, Scene("stream-closed", _WHAT, leaver, close_s))
    if not survey.bursts and not all(each.frames for each in staged.leavers):
        raise Spoiled("the stream had no token yet when it was closed")
    need_slot_before_close(lab, staged)
    found = fate(lab, staged)
    evidence = f"A stream closed while it decoded {found.clause}"
    return Reading("fail" if found.held else "pass", evidence, survey.witness, found.figures, (remedies.MAX_TOKENS,))
