"""One episode in words: what happened, when, who caused it, what it cost, how that is known, and what to do."""

from collections.abc import Iterable

from slothound.analysis.model import Finding, Tone
from slothound.analysis.watched.episodes import OF_LOAD, longest_s
from slothound.formatting import between, count, listing, plural
from slothound.ledger.watched.model import OTHER_CLIENTS, Episode, EpisodeKind, Source
from slothound.records.types import ServerFacts
from slothound.report.advice import STABLE_START, for_eviction, for_freeze, for_leak
from slothound.report.findings.evidence_wording import SHOWN_BY
from slothound.report.watched.times import duration, moment
from slothound.servers.adapters import remedies_for
from slothound.text import one_line

LABELS: dict[EpisodeKind, tuple[str, Tone]] = {
    "wedged": ("WEDGED", "bad"),
    "leak": ("LEAK", "bad"),
    "freeze": ("FREEZE", "warning"),
    "restart": ("RESTART", "warning"),
    "lost_cache": ("CACHE", "warning"),
    "queueing": ("QUEUE", "info"),
    "saturation": ("SATURATED", "info"),
}
NAMES: dict[EpisodeKind, str] = {kind: kind for kind in LABELS} | {
    "wedged": "wedged server",
    "lost_cache": "lost prompt cache",
}
SOURCES: dict[Source, str] = {
    "slots": SHOWN_BY["slots"],
    "gauge": "the server's gauges",
    "sockets": "the server's sockets",
    "log": "the server's log",
    "cpu": "the server's CPU time",
    "health": "the server's /health",
    "lengths": "the lengths of successive prompts",
}
NAME_LIMIT = 80


def episode_finding(episode: Episode, facts: ServerFacts, *, advise: bool = True) -> Finding:
    label, tone = LABELS[episode.kind]
    parts = [what_happened(episode), when(episode), how_known(episode), advice(episode, facts) * advise]
    return Finding(kind=episode.kind, label=label, tone=tone, sentence=" ".join(filter(None, parts)))


def client_name(name: str) -> str:
    return "other clients" if name == OTHER_CLIENTS else one_line(name, NAME_LIMIT)


def counted(kind: EpisodeKind, n: int) -> str:
    if kind == "wedged":
        return f"{plural(n, 'episode')} of a wedged server"
    return f"{plural(n, 'episode')} of {kind}" if kind in OF_LOAD else plural(n, NAMES[kind])


def cost_text(kind: EpisodeKind, cost_s: float) -> str:
    return f"{duration(cost_s)} of {'waiting' if kind == 'queueing' else 'slot time'}"


def sources_text(sources: Iterable[Source]) -> str:
    first, *others = (text for source, text in SOURCES.items() if source in sources)
    return listing([first, *(text.removeprefix("the server's ") for text in others)])


def what_happened(episode: Episode) -> str:
    n, tokens, lasted = episode.requests, episode.tokens, duration(episode.end_at - episode.start_at)
    who = client_name(episode.client) if episode.client else None
    low_s, cost_s, high_s = episode.cost_s
    bounds = f" ({between((low_s, high_s), _any_duration)})" * (duration(low_s) != duration(high_s))
    cost = cost_text(episode.kind, cost_s) + bounds
    of_client = f" from {who}" if who else ""
    held = f" {who} held the most slot time." if who else ""
    match episode.kind:
        case "leak":
            requests = plural(n, "request") if n else "requests"
            wasted = f", {count(tokens)} tokens for nobody" if tokens else ""
            return f"{who or 'An unnamed client'} left {requests} running after it hung up: {cost}{wasted}."
        case "freeze":
            streams = plural(n, "stream") if n else "Streams"
            prompt = f"{count(tokens)} tokens of a prompt" if tokens else "a long prompt"
            longest = duration(longest_s(episode))
            return f"{streams} stood still for up to {longest} while the server read {prompt}{of_client}: {cost}."
        case "lost_cache":
            prompts = f"{plural(n, 'prompt') if n > 1 else 'a prompt'}{of_client}"
            could = "could probably" if "lengths" in episode.evidence else "could"
            wasted = f", {count(tokens)} tokens" if tokens else ""
            return f"The server read {prompts} again that {could} have come from its cache: {cost}{wasted}."
        case "queueing":
            most = f", up to {count(n)} at a time" if n > 1 else ""
            return f"Requests waited in the server's queue{most}: {cost} in all.{held}"
        case "saturation":
            queue = f", with up to {plural(n, 'request')} in the queue" if n else ""
            return f"Every slot was busy for {lasted}{queue}.{held}"
        case "restart":
            cut = f" That cut {plural(n, 'running request')}." if n else ""
            if episode.ongoing:
                return f"The server went down, and was not back after {lasted}.{cut}"
            return f"The server restarted, and was away for up to {lasted}.{cut}"
        case "wedged":
            waiting = f" for {plural(n, 'request')}" if n else ""
            return f"The server was wedged: it made no progress{waiting} in {lasted}, while its /health was green."


def _any_duration(time_s: float | None) -> str:
    return duration(time_s or 0)


def when(episode: Episode) -> str:
    began = f"It began on {moment(episode.start_at)}"
    if episode.ongoing:
        return f"{began}, and had not ended when last seen."
    lasted = f", and lasted {duration(episode.end_at - episode.start_at)}" * (
        episode.kind in ("leak", "lost_cache", "queueing")
    )
    return f"{began}{lasted}."


def how_known(episode: Episode) -> str:
    return f"The evidence is {sources_text(episode.evidence)}." if episode.evidence else ""


def advice(episode: Episode, facts: ServerFacts) -> str:
    lasted_s = episode.end_at - episode.start_at
    match episode.kind:
        case "leak" if episode.tokens == 0:  # it was never generating
            return " ".join(for_leak("prefill", facts, stream=False))
        case "leak":
            usual = "The usual cause is a buffered request, one that does not stream, whose client times out."
            return " ".join([usual, *for_leak("generation", facts, stream=False)])
        case "freeze":
            tokens_per_s = episode.tokens / lasted_s if episode.tokens and lasted_s > 0 else None
            return for_freeze(facts, longest_s(episode), tokens_per_s)
        case "lost_cache":
            return f"{for_eviction(facts)} If that does not help, the start of the prompt may vary. {STABLE_START}"
        case "queueing" | "saturation":
            setting = remedies_for(facts).parallel_setting
            more = f"raise {setting}" if setting else "let the server run more requests at once"
            return f"Cure any leak first. Then {more} if memory allows, or spread the load over more servers."
        case "restart":
            return (
                "If nobody restarted it on purpose, look for a crash or a lack of memory in its log and the system's."
            )
        case "wedged":
            return "Restart the server if it has not recovered, and alert on its progress, since /health does not tell."
