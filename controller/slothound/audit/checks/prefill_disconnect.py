"""A stream is closed a third of the way into a long prefill. A control with the same length times that prefill."""

from slothound.audit import remedies
from slothound.audit.bystanders import beside_another_stream
from slothound.audit.choices import PROMPT_TOKENS
from slothound.audit.hang_up import Scene, fate, leavers, manager, need_slot_before_close
from slothound.audit.lab import Experiment, Lab
from slothound.audit.sizing import ASSUMED_CONTEXT, LONG_S, SPEED_MARGIN
from slothound.audit.survey import once
from slothound.audit.trial import Reading, Spoiled, Unknown, closed_at, sent_at
from slothound.formatting import seconds

QUESTION = "Does a stream that is closed during its prefill stop there?"
_WHAT = "a stream that was closed during its prefill"
_FIRST_TOKENS = 256
_PREFILL_S = 1.0
_SHORTEST_S = 0.09  # a close cannot be aimed at less


def _prefill_s(lab: Lab, tokens: int) -> float:
    trial = lab.run(Experiment(f"prefill-{tokens}", {"probe": once("fast", 1, tokens)}))
    request = trial.requests("probe", "completed")[0]
    return request.server_prefill_s or closed_at(request) - sent_at(request)


def check(lab: Lab) -> Reading:
    survey, together = lab.survey, leavers(lab, 0)
    # Half of a slot is left for the answer. Some servers share one context between their slots.
    most = max(PROMPT_TOKENS, (survey.slot_context or ASSUMED_CONTEXT) // max(2, together + 1))
    prompt = min(_FIRST_TOKENS, most)
    prefill_s = _prefill_s(lab, prompt)
    while prefill_s < _PREFILL_S / 2 and prompt < most:
        prompt = min(round(prompt * min(_PREFILL_S / prefill_s, 4)), most)
        prefill_s = _prefill_s(lab, prompt)
    if prefill_s < _SHORTEST_S:
        raise Unknown(
            f"a prompt of {prompt:,} tokens is read in {seconds(prefill_s)}, too soon to close during it",
            "Give each slot more context, which allows a longer prompt, or audit it with a larger model",
        )
    close_s = prefill_s / 3
    leaver = once("abandoning", survey.tokens_for(LONG_S + 4 * prefill_s * together, prompt), prompt, after=close_s)
    left_s = SPEED_MARGIN * together * prefill_s - close_s
    staged = manager(lab, Scene("prefill-closed", _WHAT, leaver, close_s, prefill_s=left_s))
    if any(each.frames or closed_at(each) - sent_at(each) > 2 * close_s for each in staged.leavers):
        raise Spoiled("the prefill may have been over when the stream was closed")
    need_slot_before_close(lab, staged)
    found = fate(lab, staged)
    evidence = f"A stream closed {seconds(close_s)} into a prefill of {seconds(prefill_s)} {found.clause}"
    if not found.held:
        rest_s = SPEED_MARGIN * prefill_s - close_s
        evidence += beside_another_stream(lab, "prefill-closed", _WHAT, leaver, close_s, rest_s)
    figures = found.figures | {"prompt_tokens": prompt, "prefill_s": prefill_s}
    return Reading("fail" if found.held else "pass", evidence, survey.witness, figures, (remedies.MAX_TOKENS,))
