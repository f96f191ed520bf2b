"""The whole watch in words: each kind of trouble added up, the verdict on leaks, the gaps and the evidence."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from slothound.analysis.model import Finding
from slothound.analysis.watched.episodes import KINDS, OF_LOAD, severity
from slothound.analysis.watched.model import (
    EpisodeTotals,
    PeriodSummary,
    WatchClientSummary,
    WatchFigures,
    WatchSummary,
)
from slothound.formatting import between, capitalized, count, listing, percent, plural, sentence
from slothound.ledger.watched.model import EpisodeKind, Source, WatchCode, WatchReason
from slothound.records.types import ServerFacts
from slothound.records.watched import GapCause
from slothound.report.table import plain
from slothound.report.watched.episode_wording import LABELS, advice, client_name, cost_text, counted, sources_text
from slothound.report.watched.times import duration, moment, time_span

_AUDIT = "`slothound audit` settles whether this server works on for a client that has left"
VERDICTS: dict[WatchCode, str] = {
    "closed_socket": "the server worked on while it held a socket that its client had closed",
    "no_connection": "the server worked on for a request that no open connection can have sent",
    "cancel_ignored": "the server's log has the cancel, and the slot stayed busy",
    "all_connected": "every request that was seen had a connected client, or ended soon after its hang-up",
    "idle": "the server was seen to have no work",
    "unobserved": "too much of the time went unobserved; watch for longer, while the server and this machine are up",
    "no_sockets": "nothing showed whether a busy slot's client was still there; watch on the server's own machine, "
    "at its own port",
    "no_occupancy": "nothing showed when the server was busy; turn on its /slots, or watch as the user that runs it",
    "forwarded": "what listens at this address may only pass requests on; watch the server's own port",
    "proxy": "{client} passes on the requests of others, and may keep one open after its client has left; "
    "run `slothound audit` through it",
    "hidden": f"idle connections may have hidden requests that had no client; {_AUDIT}",
    "half_closed": f"a client closed its sending side, and may still have been reading; {_AUDIT}",
    "maybe_queued": f"a request whose client had left may only have been queued; {_AUDIT}",
    "unmatched": f"more requests ran than the connections explain, but one connection may send several; {_AUDIT}",
    "too_brief": f"a request may have run on after its hang-up, but too briefly for a poll to prove; {_AUDIT}",
}
GAP_CAUSES: dict[GapCause, str] = {
    "not_running": "the watch was not running",
    "suspended": "this machine slept, or the watch was suspended",
    "clock": "the clock was changed",
    "disk": "the disk was full",
}
_MOST_NAMED = 3
_DOWN_S = 1
_WORTH_SAYING_SHARE = 0.05


def explain_verdict(reason: WatchReason | str) -> str:
    if isinstance(reason, str):
        return reason
    return VERDICTS[reason.code].format(client=client_name(reason.client) if reason.client else "a proxy")


def facts_of(figures: WatchFigures, first: ServerFacts) -> ServerFacts:
    """To choose the remedies by. The server may have been replaced since the watch began."""
    return replace(first, name=figures.server_name or first.name, gateway=figures.gateway)


def kinds_seen(figures: WatchFigures | WatchClientSummary) -> list[EpisodeKind]:
    """The worst first."""
    totals = figures.episode_totals
    return sorted(
        filter(totals.__contains__, KINDS), key=lambda kind: severity(kind, totals[kind].cost_s), reverse=True
    )


def _counts(figures: WatchFigures) -> list[str]:
    return [counted(kind, figures.episode_totals[kind].n or 1) for kind in kinds_seen(figures)]


def headline(summary: WatchSummary) -> str:
    watched = f"{duration(summary.window_s - summary.unobserved_s)} of watching"
    if summary.window_s - summary.unobserved_s < 0.01:
        return "Nothing has been seen of the server yet."
    seen = _counts(summary)
    partly = " for part of the time" * ("clean" in summary.periods)
    leaks = {
        "leak": f"Leaks took {percent(summary.leaked_share)} of {_whole(summary)}.",
        "clean": "No client leaked a slot.",
        "unknown": f"Whether slots leaked is unknown{partly}.",
    }[summary.verdict]
    down = f" The server was unavailable for {duration(summary.down_s)}." * (summary.down_s >= _DOWN_S)
    unseen = f" In all, {duration(summary.unobserved_s)} went unobserved." * _much_unobserved(summary)
    return f"{watched} showed {listing(seen) if seen else 'no episode'}. {leaks}{down}{unseen}"


def period_line(period: PeriodSummary) -> str:
    """One plain line for a log."""
    verdict = {
        "leak": f"leak, {percent(period.leaked_share)} of {_whole(period)}",
        "clean": "clean",
        "unknown": f"unknown ({explain_verdict(period.reason)})",
    }[period.verdict]
    unseen = f"{duration(period.unobserved_s)} unobserved" * _much_unobserved(period)
    parts = filter(None, [verdict, plural(period.requests, "new request"), *_counts(period), unseen])
    return plain(f"period {period.cell} ({time_span(period.start_at, period.end_at)}): {', '.join(parts)}")


def watch_findings(summary: WatchSummary, facts: ServerFacts, *, advise: bool = True) -> list[Finding]:
    """The weightiest first."""
    troubles = [_in_all(kind, summary, facts, advise=advise) for kind in kinds_seen(summary)]
    evidence = evidence_finding(summary.evidence, facts)
    unseen = {"freezes": summary.freeze, "lost prompt caches": summary.cache, "queueing": summary.queue}
    if kinds := [name for name, figure in unseen.items() if figure is None]:
        evidence = replace(evidence, sentence=f"{evidence.sentence} So {listing(kinds)} could not be seen.")
    return [*troubles, *_verdict(summary), *_gaps(summary), evidence]


def _whole(figures: WatchFigures) -> str:
    return "slot time" if figures.slots else "the server's time"


def _much_unobserved(figures: WatchFigures) -> bool:
    return figures.unobserved_s > _WORTH_SAYING_SHARE * figures.window_s


def _in_all(kind: EpisodeKind, summary: WatchSummary, facts: ServerFacts, *, advise: bool) -> Finding:
    totals, (label, tone) = summary.episode_totals[kind], LABELS[kind]
    parts = [_leaked(summary) if kind == "leak" else _added_up(kind, totals, summary), _culprits(kind, summary)]
    if worst := next((each for each in summary.episodes if each.kind == kind), None):
        parts.append(f"{'The worst' if totals.n > 1 else 'It'} began on {moment(worst.start_at)}.")
        parts.append(
            advice(worst, facts) * (advise and (kind != "saturation" or "queueing" not in summary.episode_totals))
        )
    return Finding(kind=kind, label=label, tone=tone, sentence=" ".join(filter(None, parts)))


def _leaked(summary: WatchSummary) -> str:
    requests = plural(summary.leaked_requests, "request") if summary.leaked_requests else "Requests"
    share = f"{percent(summary.leaked_share)} of {_whole(summary)}"
    bounds = summary.bounds["leaked_share"]  # with long gaps, the upper one says only how long they were
    if len(set(map(percent, bounds))) > 1 and not _much_unobserved(summary):
        share += f" ({between(bounds, percent)})"
    tokens = f", {count(summary.tokens_for_nobody)} tokens for nobody" if summary.tokens_for_nobody else ""
    left = "its client" if summary.leaked_requests == 1 else "their clients"
    cost = f"{duration(summary.leaked_s or 0)} in all, {share}{tokens}"
    return f"{requests} ran on after {left} had hung up: {cost}. {_said(summary)}"


def _said(summary: WatchSummary) -> str:
    return sentence(capitalized(explain_verdict(summary.reason)))


def _added_up(kind: EpisodeKind, totals: EpisodeTotals, summary: WatchSummary) -> str:
    times = "once" if totals.n <= 1 else f"{count(totals.n)} times"
    up_to = "up to " * (totals.n > 1 or kind in ("freeze", "restart"))
    longest, at_least = f"for {up_to}{duration(totals.longest_s)}", "at least " * totals.at_least
    cost = at_least + cost_text(kind, totals.cost_s)
    tokens = f"{at_least}{count(totals.tokens)} tokens, " if totals.tokens else ""
    most = f", up to {count(summary.queue.max)} at a time" if summary.queue and summary.queue.max > 1 else ""
    full = f": {percent(summary.full_s / summary.window_s)} of the time" if summary.full_s else ""
    return {
        "freeze": f"Streams stood still {times}, {longest}, while the server read a long prompt: {cost}.",
        "lost_cache": f"The prompt cache was lost {times}, and the server read prompts again: {tokens}{cost}.",
        "queueing": f"Requests waited in the server's queue {times}{most}: {cost} in all.",
        "saturation": f"Every slot was busy {times}, {longest}{full}.",
        "restart": f"The server went down or restarted {times}, and was away {longest}.",
        "wedged": f"The server was wedged {times}, {longest}: it made no progress while its /health was green.",
    }[kind]


def _culprits(kind: EpisodeKind, summary: WatchSummary) -> str:
    costs = {
        name: each.episode_totals[kind].cost_s for name, each in summary.clients.items() if kind in each.episode_totals
    }
    names = sorted(costs, key=costs.__getitem__, reverse=True)
    if not names:
        return ""
    whole_s = summary.episode_totals[kind].cost_s or 1
    shares = [f"{client_name(name)} ({percent(min(1, costs[name] / whole_s))})" for name in names[:_MOST_NAMED]]
    if costs[names[0]] >= whole_s:
        shares = [client_name(names[0])]
    shares += [plural(more, "more client")] if (more := len(names[_MOST_NAMED:])) else []
    if kind in OF_LOAD:
        return f"The most slot time was then held by {listing(shares)}."
    return f"{'They' if kind == 'leak' else 'The prompts'} came from {listing(shares)}."


def _verdict(summary: WatchSummary) -> Iterator[Finding]:
    periods, n = summary.periods, sum(summary.periods.values())
    if summary.verdict == "clean":
        text = f"No client leaked a slot: {explain_verdict(summary.reason)}."
        if summary.requests:
            text += f" That rests on {plural(summary.requests, 'request')}."
        else:
            text += " No request was seen, so this says nothing about clients that hang up."
        if unknown := periods.get("unknown"):
            text += f" Too little was observed of {count(unknown)} of the {count(n)} periods to judge them."
        yield Finding(kind="clean", label="CLEAN", tone="good", sentence=text)
    elif summary.verdict == "unknown":
        text = sentence(f"No leak verdict: {explain_verdict(summary.reason)}")
        if summary.leaked_share:
            text += (
                f" About {percent(summary.leaked_share)} of {_whole(summary)} may have leaked, but that is not proven."
            )
        if clean := periods.get("clean"):
            text += f" {count(clean)} of {plural(n, 'period')} had the evidence, and no leak."
        yield Finding(kind="unknown", label="UNKNOWN", tone="warning", sentence=text)
    elif "leak" not in summary.episode_totals:
        yield Finding(kind="leak", label="LEAK", tone="bad", sentence=_leaked(summary))


def _gaps(summary: WatchSummary) -> Iterator[Finding]:
    if summary.down_s >= _DOWN_S:
        share = percent(summary.down_s / summary.window_s)
        text = f"The server was down, loading or not answering for {duration(summary.down_s)} ({share} of the time)."
        yield Finding(kind="down", label="DOWN", tone="warning", sentence=text)
    unanswered_s = summary.unobserved_s - summary.gap_s - summary.down_s
    parts = []
    if summary.gap_s:
        share = percent(summary.gap_s / summary.window_s)
        parts.append(f"{duration(summary.gap_s)} ({share} of the time) was not watched, and is not counted as idle.")
    for gap in summary.gaps[:1]:
        which = "The longest gap" if len(summary.gaps) > 1 else "The gap"
        parts.append(f"{which} began on {moment(gap.start_at)}: {GAP_CAUSES[gap.cause]}.")
    if unanswered_s > _WORTH_SAYING_SHARE * summary.window_s:
        parts.append(f"{duration(unanswered_s)} went unobserved while the watch ran: no timely reading covers it.")
    if parts:
        yield Finding(kind="gap", label="GAP", tone="warning", sentence=" ".join(parts))


def evidence_finding(sources: Collection[Source], facts: ServerFacts) -> Finding:
    """What there is, and what each missing source would add."""
    parts = [f"The evidence is {sources_text(sources)}." if sources else "There is no evidence yet."]
    if "slots" not in sources:
        why = f" ({facts.slots_off})" if facts.slots_off else ""
        parts.append(f"/slots would add each slot's time, the tokens made for nobody, and freezes{why}.")
    if "gauge" not in sources:
        parts.append("A gauge of the queue in /metrics would add queueing (llama-server has one with --metrics).")
    if "sockets" not in sources:
        parts.append("On the server's own machine, its sockets would show leaks and name each client.")
    if "log" not in sources:
        parts.append(
            "llama-server's log (--log FILE) would add exact starts and cancels, the requests that are too short for "
            "a poll, freezes of under about 3 s, prompt lengths and cache hits."
        )
    return Finding(kind="evidence", label="EVIDENCE", sentence=" ".join(parts))
