"""A summary's tables, for any format to render."""

from collections.abc import Iterator

from slothound.analysis.gates import result_of, worst_first
from slothound.analysis.model import CellSummary, ClientSummary, Percentiles, Summary
from slothound.analysis.requests.time_split import PARTS
from slothound.analysis.statistics.differences import families, swept_keys
from slothound.formatting import (
    MISSING,
    between,
    count,
    number,
    percent,
    plural,
    seconds,
    setting_name,
    setting_value,
    settings_text,
    signed_percent,
    size,
)
from slothound.ledger.slot_time import STATES
from slothound.report.findings.diagnosis_wording import evidence_of
from slothound.report.findings.diagnosis_wording import title as diagnosis_title
from slothound.report.findings.gate_wording import gate_reason
from slothound.report.table import Column, Table

SIMULATED = "These figures are the simulator's, not a real server's."
TOO_FEW = "†"
_CELL, _CLIENT = Column("cell"), Column("client", numeric=False)


def subtitle(summary: Summary) -> str:
    requests = sum(cell.requests for cell in summary.cells)
    parts = [summary.model, plural(len(summary.cells), "cell"), plural(requests, "measured request")]
    return ", ".join(filter(None, parts))


def status(cell: CellSummary) -> str:
    return cell.verdict if cell.valid else "partial" if cell.partial else "invalid"


def percentile_text(block: Percentiles, name: str) -> str:
    return seconds(getattr(block, name)) + (TOO_FEW if block.n and name in block.too_few else "")


def _table(title: str, columns: list[Column], rows: list[list[str]], note: str = "") -> Table:
    if any(TOO_FEW in text for row in rows for text in row):
        note = f"{note} {TOO_FEW} Too few samples for this percentile.".strip()
    return Table(title, columns, rows, note).without_empty_columns()


def _in_order(summary: Summary) -> list[CellSummary]:
    """A search's cells are numbered as they were probed, and read better by their value."""
    if not summary.capacity:
        return summary.cells
    key = summary.capacity[0].key
    return [cell for family in families(summary.cells, key) for cell in sorted(family, key=lambda c: c.settings[key])]


def _clients(summary: Summary) -> Iterator[tuple[CellSummary, list[str], ClientSummary]]:
    """Each with the start of its row: the cell's number, if there are several, and the client's name."""
    for cell in _in_order(summary):
        for name, client in cell.clients.items():
            yield cell, [str(cell.cell) if len(summary.cells) > 1 else "", name], client


def cells_table(summary: Summary) -> Table:
    keys = swept_keys(summary.cells)
    columns = [_CELL, *(Column(setting_name(key).replace(".", " "), numeric=False) for key in keys)]
    columns += [Column("verdict", numeric=False), Column("leaked"), Column("leak bounds", spare=1)]
    batched = any(cell.throughput_interval == "batch means" for cell in summary.cells)
    interval = "batch-means interval" if batched else "95% interval"
    columns += [
        Column("tokens/s"),
        Column(interval, spare=4),
        Column("good tokens/s"),
        Column("good requests", spare=2),
    ]
    wasteful = any(number(cell.goodput_tokens_per_s) != number(cell.tokens_per_s) for cell in summary.cells)
    columns += [Column("peak queue", spare=3), Column("server memory", spare=3), Column("gates", numeric=False)]
    rows = [
        [
            str(cell.cell),
            *(setting_value(key, cell.settings[key]) if key in cell.settings else "" for key in keys),
            status(cell),
            percent(cell.known_leak),
            leak_bounds(cell),
            number(cell.tokens_per_s),
            between(cell.bounds.get("tokens_per_s")),
            number(cell.goodput_tokens_per_s) if wasteful else "",
            percent(cell.good_share),
            count(cell.queue.max if cell.queue else None),
            size(cell.server.rss_peak_bytes if cell.server else None),
            result_of(*cell.gates) if cell.gates else "",
        ]
        for cell in _in_order(summary)
    ]
    note = "Good tokens leave out answers that failed, were given up or missed a target." * wasteful
    return _table("Cells", columns, rows, note)


def leak_bounds(cell: CellSummary, client: str | None = None) -> str:
    """Wherever the polls leave room for a leak, whatever the verdict."""
    bounds = cell.bounds.get("leaked_share" if client is None else f"clients.{client}.leaked_share")
    return between(bounds, percent) if bounds and bounds[1] != 0 else ""


def clients_table(summary: Summary) -> Table:
    columns = [_CELL, _CLIENT, Column("verdict", numeric=False), Column("leaked", spare=3)]
    columns += [Column("done"), Column("left", spare=1), Column("timed out"), Column("failed")]
    columns += [Column("tokens/s", spare=2), Column("TTFT p50")]
    columns += [Column("TTFT p95"), Column("total p50", spare=1), Column("gap p99", spare=5)]
    columns += [Column("longest gap", spare=2), Column("diagnosis", numeric=False, spare=4)]
    rows = [
        [
            *start,
            client.verdict,
            percent(client.known_leak),
            count(client.outcomes["completed"]),
            count(client.outcomes["abandoned"] or None),
            count(client.outcomes["timed_out"] or None),
            count(client.errors),
            number(client.tokens_per_s),
            percentile_text(client.ttft, "p50"),
            percentile_text(client.ttft, "p95"),
            percentile_text(client.total, "p50"),
            percentile_text(client.gap, "p99"),
            seconds(client.gap.max if client.stalls and not client.paced else None),
            client.diagnosis.cause if client.diagnosis else "",
        ]
        for _, start, client in _clients(summary)
    ]
    return _table("Clients", columns, rows)


def leaks_table(summary: Summary) -> Table:
    """The clients that leaked, or for which the polls leave room."""
    columns = [_CELL, _CLIENT, Column("verdict", numeric=False, spare=1), Column("leaked"), Column("leak bounds")]
    columns += [Column("requests proven leaked"), Column("more unproven")]
    rows = [
        [
            *start,
            client.verdict,
            percent(client.known_leak),
            bounds,
            count(client.leaked_requests),
            count(client.unproven_requests),
        ]
        for cell, start, client in _clients(summary)
        if (bounds := leak_bounds(cell, start[1]))
    ]
    note = "Shares of all slot time. The bounds are what the polls allow, and the proven requests are a minimum."
    return _table("Leaks, and room for them", columns, rows, note)


def streaming_table(summary: Summary) -> Table:
    several = len({pair.client for pair in summary.streaming}) > 1
    columns = [
        _CLIENT,
        Column("cells", numeric=False),
        Column("with", numeric=False, spare=1),
        Column("its users"),
        Column("buffered tokens/s"),
    ]
    columns += [Column("streamed tokens/s"), Column("TTFT"), Column("buffered total"), Column("streamed total")]
    columns += [Column("cost"), Column("95% interval")]
    rows = [
        [
            pair.client if several else "",
            f"{pair.buffered_cell}, {pair.streamed_cell}",
            settings_text({key: value for key, value in pair.settings.items() if not key.endswith("users")}),
            count(pair.users),
            number(pair.buffered_tokens_per_s),
            number(pair.streamed_tokens_per_s),
            *map(seconds, (pair.ttft_s, pair.buffered_total_s, pair.streamed_total_s)),
            signed_percent(pair.cost),
            between(pair.cost_bounds, signed_percent),
        ]
        for pair in summary.streaming
    ]
    note = "Times are medians. The cost is the throughput that streaming loses."
    if any(pair.cost is None for pair in summary.streaming):
        note += " It needs a known throughput, three requests and under 5% of failures on both sides."
    return _table("Streamed against buffered", columns, rows, note)


def timeouts_table(summary: Summary) -> Table:
    columns = [Column("timeout", numeric=False), Column("with", numeric=False), Column("value"), Column("killed")]
    columns += [
        Column("good ones killed"),
        Column("leak freed"),
        Column("slot time held", spare=1),
        Column("good tokens/s"),
        Column("", numeric=False),
    ]
    rows = [
        [
            "" if index else setting_name(advice.key),
            "" if index else settings_text(advice.settings),
            setting_value(advice.key, each.value),
            count(each.killed),
            percent(each.killed_share),
            percent(each.freed_share),
            percent(each.held_share),
            number(each.goodput_tokens_per_s),
            "best" if each.cell == advice.best_cell else "",
        ]
        for advice in summary.timeouts
        for index, each in enumerate(advice.measured)
    ]
    return _table("Timeouts", columns, rows, "Good ones killed and the leak freed are against the loosest value.")


def gates_table(summary: Summary) -> Table:
    columns = [_CELL, *(Column(title, numeric=False) for title in ("gate", "result", "measured"))]
    rows = [[str(gate.cell), gate.gate, result_of(gate), gate_reason(gate)] for gate in worst_first(summary.gates)]
    return _table("Gates", columns, rows)


def states_table(summary: Summary) -> Table:
    columns = [_CELL, *map(Column, STATES), Column("freed within"), Column("time to idle")]
    rows = [
        [
            str(cell.cell),
            *(percent(cell.states[state] or None) for state in STATES),
            seconds(None if cell.release_lag.failures else cell.release_lag.max),
            seconds(cell.time_to_idle_s),
        ]
        for cell in summary.cells
        if cell.states
    ]
    note = "Freed within: the longest time from a hang-up until a poll saw its slot free, if one saw each of them free."
    return _table("Where the slot time went", columns, rows, note * any(row[-2] != MISSING for row in rows))


def time_split_table(summary: Summary) -> Table:
    columns = [_CELL, _CLIENT, *(Column(name.removesuffix("_s").replace("client", "own")) for name in PARTS)]
    columns += [Column("diagnosis", numeric=False)]
    rows = [
        [
            *start,
            *(seconds(getattr(client.time_split, name, None) or None) for name in PARTS),
            f"{diagnosis_title(client)}: {evidence_of(client.diagnosis)}" if client.diagnosis else "",
        ]
        for _, start, client in _clients(summary)
        if client.time_split or client.diagnosis
    ]
    return _table("Where a request's time went", columns, rows, "Means of the requests with server timings.")


def cost_table(summary: Summary) -> Table:
    titles = ("prompt tokens", "from cache", "generated", "read", "unread", "retries", "price", "of it unread")
    rows = [
        [
            *start,
            count(cost.prompt_tokens),
            percent(client.cached_share),
            count(cost.tokens_generated),
            count(cost.tokens_read),
            percent(cost.unread_share),
            count(client.retries or None),
            *(
                MISSING if each is None else f"{cost.currency} {number(each)}"
                for each in (cost.price, cost.unread_price)
            ),
        ]
        for _, start, client in _clients(summary)
        if (cost := client.cost)
    ]
    return _table("Tokens generated and read", [_CELL, _CLIENT, *map(Column, titles)], rows)


def main_tables(summary: Summary) -> list[Table]:
    priced = [streaming_table] if any(pair.cost is not None for pair in summary.streaming) else []
    return [
        table
        for view in (*priced, timeouts_table, cells_table, clients_table, leaks_table)
        if (table := view(summary)).rows
    ]


def detail_tables(summary: Summary) -> list[Table]:
    unpriced = [streaming_table] if all(pair.cost is None for pair in summary.streaming) else []
    views = (gates_table, states_table, time_split_table, cost_table, *unpriced)
    return [table for view in views if (table := view(summary)).rows]
