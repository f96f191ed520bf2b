"""What streaming costs: pairs of cells that differ only in one client's `stream`."""

from slothound.analysis.model import CellSummary, StreamingCost
from slothound.analysis.statistics.differences import difference, families, swept_keys, without


def is_stream_key(key: str) -> bool:
    return key.startswith("clients.") and key.split(".")[2:] == ["stream"]


def is_priced(costs: list[StreamingCost]) -> bool:
    return any(pair.cost is not None for pair in costs)


def streaming_costs(cells: list[CellSummary]) -> list[StreamingCost]:
    costs = []
    for key in filter(is_stream_key, swept_keys(cells)):
        for family in families((cell for cell in cells if cell.valid), key):
            modes = {bool(cell.settings[key]): cell for cell in family}
            if len(modes) == 2:
                costs.append(_cost(key, modes[False], modes[True]))
    return costs


def _cost(key: str, buffered_cell: CellSummary, streamed_cell: CellSummary) -> StreamingCost:
    name = key.split(".")[1]
    buffered, streamed = buffered_cell.clients[name], streamed_cell.clients[name]
    change = difference(buffered_cell, streamed_cell, f"clients.{name}.tokens_per_s")
    cost = bounds = None
    # Tokens of a stream that then failed were read, and those of a failed buffered request were not: no fair pair.
    fair = all((client.error_share or 0) <= 0.05 for client in (buffered, streamed))
    if fair and change and change.change is not None and change.low is not None and change.high is not None:
        cost, bounds = -change.change, (-change.high / change.base, min(1, -change.low / change.base))
    return StreamingCost(
        client=name,
        settings=without(buffered_cell.settings, key),
        users=streamed.users,
        buffered_cell=buffered_cell.cell,
        streamed_cell=streamed_cell.cell,
        buffered_tokens_per_s=buffered.tokens_per_s,
        streamed_tokens_per_s=streamed.tokens_per_s,
        ttft_s=streamed.ttft.p50,
        buffered_total_s=buffered.total.p50,
        streamed_total_s=streamed.total.p50,
        cost=cost,
        cost_bounds=bounds,
    )
