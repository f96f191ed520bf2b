"""A buffered request is closed while another client streams."""

from slothound.audit import remedies
from slothound.audit.buffered import try_streaming
from slothound.audit.crowd import one_slot
from slothound.audit.hang_up import buffered_scene, fate, manager, need_slot_before_close
from slothound.audit.lab import Lab
from slothound.audit.trial import NotApplicable, Reading, Spoiled

QUESTION = "Does a buffered request that is closed while another client streams give up its slot?"
_SILENCE_S = 0.8  # a pause of a second is all that llama-server needs to notice


def check(lab: Lab) -> Reading:
    if one_slot(lab):
        raise NotApplicable("the server works on one request at a time, so no other client can stream meanwhile")
    staged = manager(lab, buffered_scene(lab, "buffered-busy", company=1))
    need_slot_before_close(lab, staged)
    found, survey = fate(lab, staged), lab.survey
    evidence = f"A buffered request closed while another client streamed {found.clause}"
    if found.held:
        remedy = *remedies.upgrade(lab.facts), *try_streaming(lab, "buffered-busy", company=1)
        return Reading("fail", evidence, survey.witness, found.figures, remedy)
    company = [each for each in staged.trial.all_requests if each.client == "company"]
    paused = not company[0].frames or any(max(each.gap_max_s or 0, each.ttft_s or 0) > _SILENCE_S for each in company)
    if paused and not survey.bursts:
        raise Spoiled("the other client's stream paused, so the server was not busy throughout")
    return Reading("pass", evidence, survey.witness, found.figures)
