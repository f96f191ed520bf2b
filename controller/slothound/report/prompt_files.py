"""What was understood of a workload file, in sentences, for `check` and for the start of a run."""

from collections.abc import Iterator

from slothound.formatting import count, listing, long_seconds, percent, plural
from slothound.protocol.dialects.base import plain_text
from slothound.records.types import UnfitRequests
from slothound.scenario.prompts.context_fit import FileFit
from slothound.scenario.prompts.prompt_file import PromptEntry, PromptFile, requests_of
from slothound.scenario.prompts.shared_text import SharedText
from slothound.scenario.workload import Workload
from slothound.text import one_line


def _spread(what: str, values: list[int], unit: str = "tokens") -> Iterator[str]:
    if values:
        ordered = sorted(values)
        least, median, most = (count(ordered[index]) for index in (0, (len(values) - 1) // 2, -1))
        yield f"{what} {least} {unit}" if least == most else f"{what} {least} to {most} {unit} (median {median})"


def _sub_agents(steps: list[PromptEntry]) -> int:
    return sum(1 + _sub_agents(step.steps) for step in steps if step.steps)


def described(workload: Workload, file: PromptFile) -> Iterator[str]:
    requests = list(requests_of(file.entries))
    amount = plural(len(requests), "prompt" if file.shape == "prompts" else "request")
    source = f"{'the slice of ' * bool(workload.slice)}{one_line(workload.prompts or '')}"
    opening = f"{amount} in {source}" if file.whole else f"only the first {amount} of {source} are used"
    yield f"Prompts: {opening}{f', read as {file.shape}' * (file.shape != 'prompts')}."
    if file.span_s:
        rate = f", {len(requests) / file.span_s:,.3g} a second on average" * (file.span_s > 1)
        yield f"  Time span: {long_seconds(file.span_s)}{rate}."
    lengths = [entry.prompt_tokens for entry in requests if entry.prompt_tokens]
    texts = [len(plain_text(entry.messages)) for entry in requests if entry.messages]
    outputs = [entry.output_tokens for entry in requests if entry.output_tokens]
    spreads = [
        *_spread("prompts of", lengths),
        *_spread("texts of", texts, "characters"),
        *_spread("outputs of", outputs),
    ]
    drawn = f"; {'other ' * bool(outputs)}outputs as workload.output_tokens says" * (len(outputs) < len(requests))
    scaled = " after scaling" * (workload.scale < 1 or workload.output_scale is not None)
    yield f"  Lengths{scaled}: {'; '.join(spreads)}{drawn}."
    if any(entry.spans for entry in requests):
        share = SharedText(entry.spans for entry in requests).repeated_tokens / sum(lengths)
        yield f"  Shared: {percent(share)} of the prompts' tokens are also in an earlier prompt."
    elif lengths:
        yield "  Shared: nothing, since the file names no shared blocks."
    parts = {
        "session": sum(bool(entry.steps) for entry in file.entries),
        "sub-agent": sum(_sub_agents(entry.steps) for entry in file.entries),
        "buffered request": sum(entry.buffered for entry in requests),
    }
    found = [plural(n, noun) for noun, n in parts.items() if n]
    if with_tools := sum(bool(entry.tools) for entry in requests):
        found.append(f"{plural(with_tools, 'request')} with tools")
    if found:
        yield f"  It has {listing(found)}."
    for remark, n in file.remarks.items():
        yield f"  {remark}: {count(n)}."


def unfit_requests(fit: FileFit) -> UnfitRequests | None:
    if not (fit.shortened or fit.left_out):
        return None
    return UnfitRequests(
        fit.requests, fit.shortened, len(fit.left_out), fit.context_tokens, fit.needed_tokens, fit.scale
    )


def unfit_claim(client: str, unfit: UnfitRequests) -> str:
    too_long = unfit.shortened + unfit.left_out
    fates = {"shortened to fit, and then share no text": unfit.shortened, "left out": unfit.left_out}
    fate = " or ".join(text for text, n in fates.items() if n)
    return (
        f"{count(too_long)} of the {plural(unfit.requests, 'request')} in {client}'s file "
        f"{'does' if too_long == 1 else 'do'} not fit a slot's context of {count(unfit.context_tokens)} tokens. "
        f"Such requests are {fate}"
    )


def unfit_advice(unfit: UnfitRequests) -> str:
    larger = f"give each slot {count(unfit.needed_tokens)} tokens"
    if not unfit.scale:
        return f"To send them as they are, {larger}"
    return f"To keep the file's proportions, use --set workload.scale={unfit.scale:g}, or {larger}"
