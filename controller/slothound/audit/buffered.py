"""What the checks on closed buffered requests share: the quiet experiment, and streaming as a control."""

from contextlib import suppress

from slothound.audit import remedies
from slothound.audit.fate import Fate
from slothound.audit.hang_up import buffered_scene, fate, manager, need_slot_before_close
from slothound.audit.lab import Lab
from slothound.audit.model import Remedy
from slothound.audit.survey import need_privacy
from slothound.audit.trial import Unknown


def on_silent_server(lab: Lab, name: str = "buffered-quiet", silence_s: tuple[float, float] | None = None) -> Fate:
    staged = manager(lab, buffered_scene(lab, name, silence_s=silence_s))
    need_privacy(lab, staged.trial)
    need_slot_before_close(lab, staged)
    return fate(lab, staged)


def try_streaming(lab: Lab, name: str, company: int = 0) -> tuple[Remedy, ...]:
    """The same client with `stream: true`. Where that leaks too, it is no remedy."""
    with suppress(Unknown):
        staged = manager(lab, buffered_scene(lab, f"{name}-streamed", company=company, stream=True))
        need_slot_before_close(lab, staged)
        return streaming(fate(lab, staged))
    return Remedy(text=f"{remedies.STREAM}."), remedies.MAX_TOKENS


def streaming(control: Fate) -> tuple[Remedy, ...]:
    if control.held:
        return (remedies.MAX_TOKENS,)
    text = f"{remedies.STREAM}. Measured on this server: the same request, streamed, {control.clause}."
    return Remedy(text=text, measured_here=True), remedies.MAX_TOKENS
