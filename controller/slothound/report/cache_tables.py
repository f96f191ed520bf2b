"""The prompt cache's tables: by client, and by turn."""

from collections.abc import Callable, Iterator

from slothound.analysis.model import PromptCache, Summary
from slothound.formatting import count, percent, seconds
from slothound.report.table import Column, Table

_CAUSES = {
    "evicted": "others between turns",
    "not_kept": "not kept",
    "unshared": "start not shared",
    "prefix": "changing prefix",
    "compaction": "compaction",
}
_WAIT_NOTE = "The wait is for the first token, or for the whole of a buffered answer."


def _caches(summary: Summary) -> Iterator[tuple[list[str], PromptCache]]:
    for cell in summary.cells:
        for name, client in cell.clients.items():
            if client.cache:
                yield [str(cell.cell) * (len(summary.cells) > 1), name], client.cache


def _or_unknown(show: Callable[[float], str], value: float | None) -> str:
    return "unknown" if value is None else show(value)


def _table(title: str, columns: list[Column], rows: list[list[str]], note: str) -> Table:
    start = [Column("cell"), Column("client", numeric=False)]
    return Table(title, start + columns, rows, note).without_empty_columns()


def cache_table(summary: Summary) -> Table:
    columns = [
        Column("requests", spare=2),
        *map(Column, ("reusable tokens", "from cache", "lost", "prefill lost")),
        Column("later turns' wait", spare=1),
        Column("chief cause", numeric=False),
    ]
    rows = [
        [
            *start,
            count(cache.n),
            count(cache.reusable_tokens),
            _or_unknown(count, cache.cached_tokens),
            _or_unknown(percent, cache.lost_share),
            _or_unknown(seconds, cache.lost_prefill_s),
            seconds(cache.later_wait_s),
            _CAUSES[cache.losses[0].cause] if cache.losses else "",
        ]
        for start, cache in _caches(summary)
    ]
    note = "Reusable tokens are those that the server had read before, which could have come from its cache."
    return _table("Prompt cache", columns, rows, note)


def cache_turns_table(summary: Summary) -> Table:
    titles = ("turn", "requests", "prompt tokens", "reusable", "from cache", "prefill lost", "wait")
    rows = [
        [
            *start,
            *map(count, (turn.turn, turn.n, turn.prompt_tokens, turn.reusable_tokens)),
            _or_unknown(count, turn.cached_tokens),
            _or_unknown(seconds, turn.lost_prefill_s),
            seconds(turn.wait_s),
        ]
        for start, cache in _caches(summary)
        if len(cache.turns) > 1
        for turn in cache.turns
    ]
    return _table("Prompt cache by turn", [*map(Column, titles)], rows, f"Means of completed requests. {_WAIT_NOTE}")
