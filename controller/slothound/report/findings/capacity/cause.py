"""Why the first target breaks, and what to change about that."""

from slothound.analysis.model import Capacity, CapacityLimit, CellSummary
from slothound.figure_table import figure_label, split_path
from slothound.formatting import listing, load_text, plural, seconds, sentence
from slothound.records.types import ServerFacts
from slothound.scenario.gates import parse_gate
from slothound.servers.adapters import remedies_for

TIME_NAMES = {"ttft": "time to first token", "tpot": "time per token", "total": "total time", "gap": "gap in a stream"}
_STATISTICS = {"p50": "median", "max": "longest"}
_OTHER_NAMES = {"error_share": "failed requests"}
_FASTER = "use a smaller model or a faster machine"
_TUNE = "`slothound tune` with this scenario measures which launch flags help."


def gate_path(gate: str) -> str:
    return ".".join(parse_gate(gate).path)


def target_name(gate: str) -> str:
    """What a gate is about, such as `p95 time to first token`."""
    client, name = split_path(path := gate_path(gate))
    time, _, statistic = name.partition(".")
    if time not in TIME_NAMES:
        return _OTHER_NAMES.get(path) or figure_label(path)
    owner = "" if client is None else f"{client}'s "
    return f"{owner}{_STATISTICS.get(statistic, statistic)} {TIME_NAMES[time]}"


def cause(found: Capacity, cell: CellSummary | None) -> str:
    """`cell` is the one that broke the first target."""
    limit = found.limit
    if limit is None or cell is None or found.fails_at is None or (found.alone and limit.cause == "unknown"):
        return ""
    load = f"With {load_text(found.key, found.fails_at)}"
    waits = _waits(limit)
    missed = f" {load}, the {plural(limit.requests, 'request')} that missed the target spent on average {waits}."
    evidence = missed if waits and limit.requests and not found.alone else ""
    match limit.cause:
        case "queueing":
            slots = f"one of the {cell.slots} slots" if (cell.slots or 0) > 1 else "a slot"
            return f"The cause is queueing: requests wait for {slots}.{evidence}"
        case "prefill":
            return f"The cause is prefill: the server takes too long to read the prompts.{evidence}"
        case "decode":
            return f"The cause is decode: the server generates each answer's tokens too slowly.{evidence}"
        case "context":
            return sentence(f"The cause is context: requests did not fit in it{_quoted(limit)}")
        case "errors":
            return sentence(f"The cause is that requests failed{_quoted(limit)}")
        case "unknown":
            return f"The cause is unknown: the records do not show where the time went.{evidence}"


def _quoted(limit: CapacityLimit) -> str:
    return f". The commonest error was: {limit.error}" if limit.error else ""


def _waits(limit: CapacityLimit) -> str:
    """The longest first."""
    parts = {
        "in the queue": limit.queue_s,
        "on their own prompts": limit.prefill_s,
        "held up by others' prompts": limit.others_prefill_s,
        "generating": limit.decode_s,
    }
    ranked = sorted(((time_s, name) for name, time_s in parts.items() if time_s), reverse=True)
    return listing(f"{seconds(time_s)} {name}" for time_s, name in ranked) if ranked else ""


def remedy(found: Capacity, facts: ServerFacts) -> str | None:
    if alone := found.alone:
        fits = alone.fits_prompt_tokens
        first = "Loosen" if fits is None else f"Keep prompts to about {plural(fits, 'token')}. Or loosen"
        return f"{first} that target, give the server more threads or a GPU, or use a smaller model."
    if (limit := found.limit) is None:
        return None
    remedies = remedies_for(facts)
    slots, context = (f" ({each})" if each else "" for each in (remedies.parallel_setting, remedies.context_setting))
    match limit.cause:
        case "queueing":
            return f"Try more slots{slots} if the time per token has room to spare, or else {_FASTER}. {_TUNE}"
        case "prefill":
            return f"Shorten the prompts, let them share a start that the server can cache, or {_FASTER}. {_TUNE}"
        case "decode":
            return f"Try fewer slots{slots} if the time to first token has room to spare, or else {_FASTER}. {_TUNE}"
        case "context":
            return f"Give the server a larger context{context} or fewer slots{slots}, or shorten the requests."
        case "errors":
            return "Look for those failures in the server's log."
        case "unknown":
            return "To see the cause, use a server that shows its slots or reports each request's timings."
