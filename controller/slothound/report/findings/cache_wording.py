"""What the prompt cache lost, for whom and why; how many sessions it holds; and what a changing prefix costs."""

from collections.abc import Iterator
from functools import partial

from slothound.analysis.model import CacheLoss, CellSummary, Finding, PromptCache, Summary, Tone
from slothound.analysis.statistics.differences import families, swept_keys, without
from slothound.formatting import count, listing, percent, plural, seconds, with_others
from slothound.protocol.prompt_cache import MISS_TOKENS
from slothound.records.types import ServerFacts
from slothound.report.advice import STABLE_START, for_eviction
from slothound.report.findings.grouping import Remark, per_cell
from slothound.report.findings.reason_wording import explain
from slothound.report.findings.run_wording import FindingSource
from slothound.servers.adapters import remedies_for

LOSS_SHARE = 0.05  # of a client's reusable tokens: a smaller loss is no finding
_BY_SERVER = ("evicted", "not_kept")
_CLAIMS = {
    "not_kept": "was read again at later turns, though none of this run's requests came between them",
    "unshared": "was read again where it starts like an earlier conversation's",
    "prefix": "was read again at each turn, because its first line changes",
    "compaction": "was read again after each compaction, which rewrites the history",
}
_NO_COUNT = "`slothound audit --only prompt-cache` settles from its timing whether the cache works"


def _cache(cell: CellSummary, name: str) -> PromptCache | None:
    return cell.clients[name].cache if name in cell.clients and cell.valid else None


def _material(cache: PromptCache) -> list[CacheLoss]:
    return [loss for loss in cache.losses if loss.lost_tokens >= LOSS_SHARE * cache.reusable_tokens]


def _cost(cache: PromptCache, losses: list[CacheLoss]) -> str:
    tokens, times_s = sum(loss.lost_tokens for loss in losses), [loss.lost_prefill_s for loss in losses]
    time = "" if None in times_s else f", which cost its requests {seconds(sum(filter(None, times_s)))} of prefill"
    at_least = "at least " * (cache.lost_share is None)
    share = f"{at_least}{percent(tokens / cache.reusable_tokens)} of what could have come from the cache"
    return f"the server read {count(tokens)} tokens again ({share}){time}"


def _ever_kept(summary: Summary, cell: CellSummary, name: str) -> bool:
    """The control for an eviction: this server kept some turn of this client's, with the same settings of its own."""

    def own_settings(each: CellSummary) -> dict[str, object]:
        return {key: value for key, value in each.settings.items() if not key.endswith("users")}

    alike = (each for each in summary.cells if own_settings(each) == own_settings(cell))
    return any(cache.kept_turns for each in alike if (cache := _cache(each, name)))


def losses(source: FindingSource) -> Iterator[Finding]:
    return per_cell(partial(_losses, source), source)


def _losses(source: FindingSource, cell: CellSummary) -> Iterator[Remark]:
    for name, client in cell.clients.items():
        if not (cache := client.cache):
            continue
        if cache.cached_tokens is None and client.outcomes["completed"]:
            why = explain(cell.why_unknown(f"clients.{name}.cache"))
            claim = f"What {name} got from the prompt cache is unknown: {why}"
            yield Remark("cache_loss", claim, advice=_NO_COUNT, label="CACHE")
        found = _material(cache)
        kept = bool(found) and _ever_kept(source, cell, name)
        if not kept and any(loss.cause == "not_kept" for loss in found):  # then what came between explains nothing
            found = _as_not_kept(cache.losses)
        for loss in found:
            claim = f"{name}'s prompt {_CLAIMS.get(loss.cause) or _evicted(name, loss, kept)}"
            advice = _advice(loss, source.facts_of(cell), kept)
            tone: Tone = "warning" if loss.cause in ("compaction", "unshared") else "bad"
            yield Remark("cache_loss", claim, _cost(cache, [loss]), loss.lost_tokens, (), advice, "CACHE", tone)


def _advice(loss: CacheLoss, facts: ServerFacts, kept: bool) -> str:
    more_room = for_eviction(facts)
    turn_on = remedies_for(facts).cache_not_kept or "Check that the server's prompt cache is on."
    return {
        "evicted": more_room + " No turn kept its cache: a run with one user shows whether any can." * (not kept),
        "not_kept": f"{turn_on} A template that rewrites earlier turns, or another user of the server, does this too.",
        "unshared": f"That start was evicted, or a busy slot held it. {more_room}",
        "prefix": STABLE_START,
        "compaction": "A larger context makes that rarer.",
    }[loss.cause]


def _as_not_kept(found: list[CacheLoss]) -> list[CacheLoss]:
    ours = [loss for loss in found if loss.cause in (*_BY_SERVER, "unshared")]
    times_s = [loss.lost_prefill_s for loss in ours]
    merged = CacheLoss(
        cause="not_kept",
        requests=sum(loss.requests for loss in ours),
        lost_tokens=sum(loss.lost_tokens for loss in ours),
        lost_prefill_s=None if None in times_s else sum(filter(None, times_s)),
    )
    return [merged, *(loss for loss in found if loss not in ours)]


def _evicted(name: str, loss: CacheLoss, kept: bool) -> str:
    others = listing("its other sessions or side requests" if each == name else each for each in sorted(loss.between))
    return f"was {'probably ' * (not kept)}evicted from the cache between turns, while the server worked for {others}"


def sweeps(summary: Summary) -> Iterator[Finding]:
    """The answers of a sweep over the number of sessions, or over a changing prefix."""
    names = dict.fromkeys(name for cell in summary.cells for name, client in cell.clients.items() if client.cache)
    keys = swept_keys(summary.cells)
    for name in names:
        for key in (key for key in keys if key in ("users", f"clients.{name}.users")):
            for family in families(summary.cells, key):
                yield from _sessions(name, key, family)
        for key in (key for key in keys if key.removeprefix(f"clients.{name}.") == "workload.agent.changing_prefix"):
            yield from _prefix_cost(name, key, families(summary.cells, key))


def _sessions(name: str, key: str, family: list[CellSummary]) -> Iterator[Finding]:
    others = {each: value for each, value in without(family[0].settings, key).items() if "changing_prefix" not in each}
    tried = [(cell.clients[name].users or 0, cell, cache) for cell in family if (cache := _cache(cell, name))]
    tried = [each for each in sorted(tried, key=lambda each: each[0]) if _shows_eviction(each[2])]
    if len({users for users, _, _ in tried}) < 2:
        return
    text, tone = _sessions_text(name, tried)
    cells = [cell.cell for _, cell, _ in tried]
    yield Finding(kind="sessions", label="SESSIONS", tone=tone, sentence=text + _aside(others), cells=cells)


def _aside(settings: dict[str, object]) -> str:
    return f" That holds for the cells {with_others(settings).strip(' ()')}." if settings else ""


def _shows_eviction(cache: PromptCache) -> bool:
    """Whether its later turns are long enough for a miss to show, and are not lost anyway."""
    long_enough = any((turn.reusable_tokens or 0) > MISS_TOKENS for turn in cache.turns if turn.turn > 1)
    return long_enough and all(loss.cause != "prefix" for loss in cache.losses)


def _sessions_text(name: str, tried: list[tuple[int, CellSummary, PromptCache]]) -> tuple[str, Tone]:
    fit, slots = 0, tried[0][1].slots
    on = f" on {plural(slots, 'slot')}" if slots else ""
    for users, cell, cache in tried:
        fitting = f"The prompt cache holds {count(fit)} of {name}'s sessions at once{on}"
        dropped = [loss for loss in cache.losses if loss.cause in _BY_SERVER]
        if sum(loss.lost_tokens for loss in dropped) >= LOSS_SHARE * cache.reusable_tokens:
            if not fit:
                return f"Even with {plural(users, 'session')}, {name} loses its cache: {_cost(cache, dropped)}.", "bad"
            untried = " The numbers between were not tried." * (users > fit + 1)
            return (
                f"{fitting}. With {count(users)} they evict each other, and {_cost(cache, dropped)}.{untried}",
                "info",
            )
        failed = cell.clients[name].errors + cell.clients[name].outcomes["timed_out"]
        if cache.lost_share is None or failed:
            why = explain(cell.why_unknown(f"clients.{name}.cache.lost_share"))
            why = f"{plural(failed, 'request')} failed in cell {cell.cell}" if failed else why
            if fit:
                return f"{fitting}. Whether it holds {count(users)} is unknown: {why}.", "warning"
            return f"How many of {name}'s sessions the prompt cache holds is unknown: {why}.", "warning"
        fit = users
    beyond = ", so the server keeps prompts outside its slots too" * bool(slots and fit > slots)
    held = f"The prompt cache holds at least {count(fit)} of {name}'s sessions at once{on}{beyond}"
    return f"{held}. No more were tried, and longer sessions take more room.", "good"


def _prefix_cost(name: str, key: str, groups: list[list[CellSummary]]) -> Iterator[Finding]:
    """From the pair with the fewest users, in which the least else is lost."""
    pairs = []
    for group in groups:
        cells = {cell.settings[key]: (cell, cache) for cell in group if (cache := _cache(cell, name))}
        if len(cells) == 2:
            pairs.append((*cells[False], *cells[True]))
    if not pairs:
        return
    base, stable, cell, changing = min(pairs, key=lambda pair: pair[0].clients[name].users or 0)
    change = f"A first line that changes at every turn{with_others(without(cell.settings, key))}"
    if changing.lost_share is None or stable.lost_share is None:
        waits = f"{seconds(changing.later_wait_s)}, against {seconds(stable.later_wait_s)} with a stable one"
        text = f"{change} leaves {name}'s later turns a median wait of {waits}. What the cache gave is unknown."
    else:
        lost_s = changing.lost_prefill_s
        cost = "its cache" if lost_s is None else f"{seconds(lost_s / changing.n)} of prefill a turn"
        shares = f"{percent(changing.lost_share)} of the reusable tokens are read again"
        text = f"{change} costs {name} {cost}: {shares}, against {percent(stable.lost_share)} with a stable one."
    yield Finding(kind="prefix", label="PREFIX", sentence=text, cells=[cell.cell, base.cell])
