"""A summary's tables, for any format to render."""

from collections.abc import Iterable, Iterator

from slothound.analysis.gates import result_of, worst_first
from slothound.analysis.model import CellSummary, ClientSummary, Percentiles, Summary
from slothound.analysis.requests.time_split import PARTS
from slothound.analysis.statistics.differences import families, swept_keys
from slothound.analysis.sweeps.streaming import is_priced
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
from slothound.report.cache_tables import cache_table, cache_turns_table
from slothound.report.capacity_table import steps_tables
from slothound.report.findings.diagnosis_wording import evidence_of, title
from slothound.report.findings.gate_wording import gate_reason
from slothound.report.findings.sweep_wording import besides_users
from slothound.report.table import Column, Table

TOO_FEW = "†"
Entries = list[tuple[Column, str]]  # one row
_CELL = Column("cell")


def subtitle(summary: Summary) -> str:
    requests = sum(cell.requests for cell in summary.cells)
    model = summary.model if len({cell.server_title for cell in summary.cells} - {None}) < 2 else None
    parts = [summary.server_title, model, plural(len(summary.cells), "cell"), plural(requests, "measured request")]
    return ", ".join(filter(None, parts))


def status(cell: CellSummary) -> str:
    return cell.verdict if cell.valid else "partial" if cell.partial else "invalid"


def is_step(cell: CellSummary) -> bool:
    return cell.valid and not all(gate.binding for gate in cell.gates)


def headline(cell: CellSummary) -> str:
    """A step of a search answers whether it met the gates, and any other cell whether it leaked."""
    return result_of(*cell.gates) if is_step(cell) else status(cell)


def percentile_text(block: Percentiles, name: str) -> str:
    return seconds(getattr(block, name)) + (TOO_FEW if block.n and name in block.too_few else "")


def _text(name: str, spare: int = 0) -> Column:
    return Column(name, numeric=False, spare=spare)


def _table(name: str, rows: Iterable[Entries], note: str = "") -> Table:
    entries = list(rows)
    texts = [[text for _, text in row] for row in entries]
    if any(TOO_FEW in text for row in texts for text in row):
        note = f"{note} {TOO_FEW} Too few samples for this percentile.".strip()
    return Table(name, [column for row in entries[:1] for column, _ in row], texts, note).without_empty_columns()


def in_order(summary: Summary) -> list[CellSummary]:
    """A search's cells are numbered as they were probed, and read better by their value."""
    if not summary.capacity:
        return summary.cells
    key = summary.capacity[0].key
    return [cell for family in families(summary.cells, key) for cell in sorted(family, key=lambda c: c.settings[key])]


def _clients(summary: Summary) -> Iterator[tuple[CellSummary, str, ClientSummary, Entries]]:
    """Each with the start of its row: the cell's number, if there are several, and the client's name."""
    for cell in in_order(summary):
        for name, client in cell.clients.items():
            yield cell, name, client, [(_CELL, str(cell.cell) * (len(summary.cells) > 1)), (_text("client"), name)]


def cells_table(summary: Summary) -> Table:
    swept = {key: _text(setting_name(key).replace(".", " ")) for key in swept_keys(summary.cells)}
    batched = any(cell.throughput_interval == "batch means" for cell in summary.cells)
    interval = Column("batch-means interval" if batched else "95% interval", spare=4)
    wasteful = any(number(cell.goodput_tokens_per_s) != number(cell.tokens_per_s) for cell in summary.cells)
    rows = (
        [
            (_CELL, str(cell.cell)),
            *((swept[key], setting_value(key, cell.settings[key]) if key in cell.settings else "") for key in swept),
            (_text("leak verdict" if summary.capacity else "verdict"), status(cell)),
            (Column("leaked"), percent(cell.known_leak)),
            (Column("leak bounds", spare=1), leak_bounds(cell)),
            (Column("tokens/s"), number(cell.tokens_per_s)),
            (interval, between(cell.bounds.get("tokens_per_s"))),
            (Column("inputs/s"), number(cell.figure("inputs_per_s"))),
            (Column("good tokens/s"), number(cell.goodput_tokens_per_s) if wasteful else ""),
            (Column("good requests", spare=2), percent(cell.good_share)),
            (Column("peak queue", spare=3), count(cell.figure("queue.max"))),
            (Column("server memory", spare=3), size(cell.figure("server.rss_peak_bytes"))),
            (_text("gates"), result_of(*cell.gates) if cell.gates else ""),
        ]
        for cell in in_order(summary)
    )
    note = "Good tokens leave out answers that failed, were given up or missed a target." * wasteful
    return _table("Cells", rows, note)


def leak_bounds(cell: CellSummary, client: str | None = None) -> str:
    """Wherever the polls leave room for a leak, whatever the verdict."""
    bounds = cell.bounds.get("leaked_share" if client is None else f"clients.{client}.leaked_share")
    return between(bounds, percent) if bounds and bounds[1] != 0 else ""


def clients_table(summary: Summary) -> Table:
    rows = (
        [
            *start,
            (_text("verdict"), client.verdict),
            (_text("evidence", spare=1), "" if client.evidence == "slots" else client.evidence or ""),
            (Column("leaked", spare=3), percent(client.known_leak)),
            (Column("done"), count(client.outcomes["completed"])),
            (Column("left", spare=1), count(client.outcomes["abandoned"] or None)),
            (Column("timed out"), count(client.outcomes["timed_out"] or None)),
            (Column("failed"), count(client.errors)),
            (Column("tokens/s", spare=2), number(client.tokens_per_s)),
            (Column("inputs/s", spare=2), number(cell.figure(f"clients.{name}.inputs_per_s"))),
            (Column("TTFT p50"), percentile_text(client.ttft, "p50")),
            (Column("TTFT p95"), percentile_text(client.ttft, "p95")),
            (Column("total p50", spare=1), percentile_text(client.total, "p50")),
            (Column("gap p99", spare=5), percentile_text(client.gap, "p99")),
            (Column("longest gap", spare=2), seconds(client.gap.max if client.stalls and not client.paced else None)),
            (_text("diagnosis", spare=4), client.diagnosis.cause if client.diagnosis else ""),
        ]
        for cell, name, client, start in _clients(summary)
    )
    return _table("Clients", rows)


def leaks_table(summary: Summary) -> Table:
    """The clients that leaked, or for which the polls leave room."""
    rows = (
        [
            *start,
            (_text("verdict", spare=1), client.verdict),
            (Column("leaked"), percent(client.known_leak)),
            (Column("leak bounds"), bounds),
            (Column("requests proven leaked"), count(client.leaked_requests)),
            (Column("more unproven"), count(client.unproven_requests)),
        ]
        for cell, name, client, start in _clients(summary)
        if (bounds := leak_bounds(cell, name))
    )
    note = "Shares of all slot time. The bounds are what the polls allow, and the proven requests are a minimum."
    return _table("Leaks, and room for them", rows, note)


def streaming_table(summary: Summary) -> Table:
    several = len({pair.client for pair in summary.streaming}) > 1
    rows = (
        [
            (_text("client"), pair.client if several else ""),
            (_text("cells"), f"{pair.buffered_cell}, {pair.streamed_cell}"),
            (_text("with", spare=1), settings_text(besides_users(pair))),
            (Column("its users"), count(pair.users)),
            (Column("buffered tokens/s"), number(pair.buffered_tokens_per_s)),
            (Column("streamed tokens/s"), number(pair.streamed_tokens_per_s)),
            (Column("TTFT"), seconds(pair.ttft_s)),
            (Column("buffered total"), seconds(pair.buffered_total_s)),
            (Column("streamed total"), seconds(pair.streamed_total_s)),
            (Column("cost"), signed_percent(pair.cost)),
            (Column("95% interval"), between(pair.cost_bounds, signed_percent)),
        ]
        for pair in summary.streaming
    )
    note = "Times are medians. The cost is the throughput that streaming loses."
    if any(pair.cost is None for pair in summary.streaming):
        note += " It needs a known throughput, three requests and under 5% of failures on both sides."
    return _table("Streamed against buffered", rows, note)


def timeouts_table(summary: Summary) -> Table:
    rows = (
        [
            (_text("timeout"), "" if index else setting_name(advice.key)),
            (_text("with"), "" if index else settings_text(advice.settings)),
            (Column("value"), setting_value(advice.key, each.value)),
            (Column("killed"), count(each.killed)),
            (Column("good ones killed"), percent(each.killed_share)),
            (Column("leak freed"), percent(each.freed_share)),
            (Column("slot time held", spare=1), percent(each.held_share)),
            (Column("good tokens/s"), number(each.goodput_tokens_per_s)),
            (_text(""), "best" if each.cell == advice.best_cell else ""),
        ]
        for advice in summary.timeouts
        for index, each in enumerate(advice.measured)
    )
    return _table("Timeouts", rows, "Good ones killed and the leak freed are against the loosest value.")


def gates_table(summary: Summary) -> Table:
    keys, settings = [found.key for found in summary.capacity[:1]], {cell.cell: cell.settings for cell in summary.cells}
    gates = [gate for cell in in_order(summary) for gate in cell.gates] if keys else worst_first(summary.gates)
    rows = [[str(gate.cell), gate.gate, result_of(gate), gate_reason(gate)] for gate in gates]
    loads = [[setting_value(key, settings[gate.cell][key]) for key in keys] for gate in gates]
    columns = [*(Column(setting_name(key)) for key in keys), _CELL, *map(_text, ("gate", "result", "measured"))]
    return Table("Gates", columns, [load + row for load, row in zip(loads, rows, strict=True)])


def states_table(summary: Summary) -> Table:
    rows = [
        [
            (_CELL, str(cell.cell)),
            *((Column(state), percent(cell.states.get(state) or None)) for state in STATES),
            (Column("freed within"), seconds(None if cell.release_lag.failures else cell.release_lag.max)),
            (Column("time to idle"), seconds(cell.time_to_idle_s)),
        ]
        for cell in in_order(summary)
        if cell.states
    ]
    note = "Freed within: the longest time from a hang-up until a poll saw its slot free, if one saw each of them free."
    return _table("Where the slot time went", rows, note * any(row[-2][1] != MISSING for row in rows))


def time_split_table(summary: Summary) -> Table:
    parts = {part: Column("own" if part == "client_s" else part.removesuffix("_s")) for part in PARTS}
    rows = (
        [
            *start,
            *((column, seconds(getattr(client.time_split, part, None) or None)) for part, column in parts.items()),
            (_text("diagnosis"), f"{title(client)}: {evidence_of(client.diagnosis)}" if client.diagnosis else ""),
        ]
        for _, _, client, start in _clients(summary)
        if client.time_split or client.diagnosis
    )
    return _table("Where a request's time went", rows, "Means of the requests with server timings.")


def freezes_table(summary: Summary) -> Table:
    rows = (
        [
            *start,
            (_text("stalled by"), ", ".join(f"{name} {seconds(s)}" for name, s in client.stalled_by.items())),
            (Column("longest freeze"), seconds(client.freeze.longest_s)),
            (Column("of its streams' time"), percent(client.freeze.share)),
        ]
        for _, _, client, start in _clients(summary)
        if client.freeze and client.stalled_by and client.freeze.noticeable
    )
    return _table("Who froze whom", rows, "The time for which its streams stood still during each client's prefills.")


def first_token_wait_table(summary: Summary) -> Table:
    rows = (
        [
            *start,
            (Column("requests"), count(wait.n)),
            (Column("queue"), seconds(wait.queue_s)),
            (Column("others' prefills"), seconds(wait.others_prefill_s)),
            (Column("own prefill"), seconds(wait.own_prefill_s)),
        ]
        for _, _, client, start in _clients(summary)
        if (wait := client.first_token_wait)
    )
    return _table("The wait for a first token", rows, "Means, from the request's write.")


def cost_table(summary: Summary) -> Table:
    rows = (
        [
            *start,
            (Column("prompt tokens"), count(cost.prompt_tokens)),
            (Column("from cache"), percent(client.cached_share)),
            (Column("generated"), count(cost.tokens_generated)),
            (Column("read"), count(cost.tokens_read)),
            (Column("unread"), percent(cost.unread_share)),
            (Column("retries"), count(client.retries or None)),
            (Column("price"), _price(cost.currency, cost.price)),
            (Column("of it unread"), _price(cost.currency, cost.unread_price)),
        ]
        for _, _, client, start in _clients(summary)
        if (cost := client.cost)
    )
    return _table("Tokens generated and read", rows)


def _price(currency: str | None, price: float | None) -> str:
    return MISSING if price is None else f"{currency} {number(price)}"


def _has_answer(summary: Summary) -> bool:
    """Of a search, which needs only the table of its steps."""
    return any(found.steps or found.alone for found in summary.capacity)


def main_tables(summary: Summary) -> list[Table]:
    priced = [streaming_table] if is_priced(summary.streaming) else []
    views = [*priced, timeouts_table, cells_table, clients_table, leaks_table, freezes_table, cache_table]
    views += [cache_turns_table] * (len(summary.cells) == 1)
    if _has_answer(summary):
        views = [view for view in views if view not in (cells_table, clients_table)]
    return steps_tables(summary) + [table for view in views if (table := view(summary)).rows]


def detail_tables(summary: Summary) -> list[Table]:
    unpriced = [] if is_priced(summary.streaming) else [streaming_table]
    views = [gates_table, states_table, time_split_table, first_token_wait_table, cost_table, *unpriced]
    views += [cache_turns_table] * (len(summary.cells) > 1)
    views[:0] = [cells_table, clients_table] * _has_answer(summary)
    return [table for view in views if (table := view(summary)).rows]
