"""What a sweep shows, in sentences: capacity, streaming's cost, timeouts, and what each other setting changed."""

from collections.abc import Iterator

from slothound.analysis.contrasts import describe, differences, families, is_undecided, swept_keys, weight, without
from slothound.analysis.model import (
    Capacity,
    CellSummary,
    Difference,
    Finding,
    StreamingCost,
    Summary,
    TimeoutAdvice,
    TimeoutSetting,
)
from slothound.analysis.streaming import is_stream_key
from slothound.analysis.timeouts import MATERIAL
from slothound.analysis.wording import (
    between,
    listing,
    number,
    percent,
    plural,
    seconds,
    sentence,
    setting_name,
    setting_value,
    signed_percent,
    under,
)

CHANGES_NAMED = 3
VALUES_NAMED = 6
STRIKING = 0.25
UNMET = {"fail": "fails", "unknown": "cannot be judged"}


def capacity(found: Capacity, cells: dict[int, CellSummary]) -> Finding:
    def amount(value: float) -> str:
        if found.key.endswith("users"):
            return plural(value, "user")
        if found.key.endswith("arrivals.rate"):
            return f"{value:g} requests/s"
        return f"{setting_name(found.key)}: {setting_value(found.key, value)}"

    if found.value is None or found.cell is None:
        parts = [f"No value of {setting_name(found.key)} that was tried met the gates{under(found.settings)}."]
    else:
        tokens_per_s = cells[found.cell].tokens_per_s
        rate = "" if tokens_per_s is None else f", at {number(tokens_per_s)} tokens/s"
        parts = [f"The server meets the gates with {amount(found.value)}{under(found.settings)}{rate}."]
    if found.fails_at is not None:
        gates = sorted(found.failed_gates, key=lambda gate: gate.status)[:2]
        why = "; ".join(f"{gate.gate} {UNMET[gate.status]} ({gate.reason})" for gate in gates)
        parts.append(sentence(f"With {amount(found.fails_at)}, {why}"))
    proven = any(gate.status == "fail" for gate in found.failed_gates)
    if not found.finished:
        parts.append("The search did not finish.")
    elif found.fails_at is None:
        parts.append("That is the top of the search: raise `search.max` to find the limit.")
    elif not proven:
        parts.append("No breach was measured there, so the real limit may be higher.")
    elif found.value is not None:
        confirmed = "A repeat of each confirmed it."
        parts.append(confirmed if found.confirmed else "Repeats disagreed near that boundary, so it is approximate.")
    return Finding(
        kind="capacity",
        label="CAPACITY",
        tone="bad" if found.value is None else "good" if found.confirmed and proven else "warning",
        sentence=" ".join(parts),
        cells=[] if found.cell is None else [found.cell],
    )


def streaming(pair: StreamingCost) -> Finding | None:
    if pair.cost is None or pair.cost_bounds is None:
        return None
    low, high = pair.cost_bounds
    setting = f" with {plural(pair.users, 'user')}" if pair.users else ""
    setting += under({key: value for key, value in pair.settings.items() if not key.endswith("users")})
    rates = f"{number(pair.streamed_tokens_per_s)} against {number(pair.buffered_tokens_per_s)} tokens/s"
    if low <= 0 <= high:
        cost = f"{signed_percent(pair.cost)}, {between(pair.cost_bounds, signed_percent)}"
        text = f"Streaming's cost to {pair.client}{setting} is inside the noise ({cost}): {rates}."
    else:
        verb, bounds = ("cost", (low, high)) if pair.cost > 0 else ("gained", (-high, -low))
        share = f"{percent(abs(pair.cost))} of its throughput ({between(bounds, percent)})"
        text = f"Streaming {verb} {pair.client} {share}{setting}: {rates}."
    if pair.ttft_s is not None and pair.buffered_total_s is not None:
        text += f" The first token came after {seconds(pair.ttft_s)} in place of {seconds(pair.buffered_total_s)}."
    return Finding(kind="streaming", label="STREAM", sentence=text, cells=[pair.buffered_cell, pair.streamed_cell])


def timeout(advice: TimeoutAdvice) -> Finding:
    name, loosest = setting_name(advice.key), advice.measured[-1]
    shown = {each.cell: setting_value(advice.key, each.value) for each in advice.measured}
    best = next((each for each in advice.measured if each.cell == advice.best_cell), None)
    if best is None:
        text = (
            f"{name} changed nothing{under(advice.settings)}: at {listing(shown.values())}, "
            "goodput, failures and leaked slot time were the same within the noise."
        )
    else:
        text = f"Of the settings measured, {name} is best at {shown[best.cell]}{under(advice.settings)}."
        told = {each.cell: _trade(each) for each in (best, advice.measured[0]) if each is not loosest}
        if trades := [f"{shown[cell]} {trade}" for cell, trade in told.items() if trade]:
            text += f" Against {shown[loosest.cell]}, {'; '.join(trades)}."
    return Finding(kind="timeout", label="TIMEOUT", sentence=text, cells=list(shown))


def _trade(setting: TimeoutSetting) -> str:
    effects = []
    if (killed := setting.killed_share) is not None:
        effects.append(f"kills {percent(killed) if killed else 'none'} of the good requests")
    if (freed := setting.freed_share) is not None:
        verb = "frees" if freed > 0 else "leaks another"
        effects.append(
            f"{verb} {percent(abs(freed))} of slot time" if abs(freed) >= MATERIAL else "frees no leaked time"
        )
    return " and ".join(effects)


def setting_effects(summary: Summary) -> Iterator[Finding]:
    """For each swept key that has no finding of its own: from its first value to the one that changed the most."""
    told = {each.key for each in summary.capacity} | {each.key for each in summary.timeouts}
    priced = any(pair.cost is not None for pair in summary.streaming)
    cells = [cell for cell in summary.cells if cell.valid]
    for key in swept_keys(cells):
        groups = [family for family in families(cells, key) if len(family) > 1]
        if key in told or not groups or (priced and is_stream_key(key)):
            continue
        pairs = [(family[0], cell) for family in groups for cell in reversed(family[1:])]
        measured = differences(pairs)
        trials = [(*pair, _changes(*pair, found)) for pair, found in zip(pairs, measured, strict=True)]
        base, new, changes = max(trials, key=lambda trial: sum(min(1.0, weight(change)) for change in trial[2]))
        if not changes:
            tried = list(dict.fromkeys(setting_value(key, cell.settings[key]) for cell in groups[0]))
            few = len(tried) <= VALUES_NAMED
            values = listing(tried) if few else f"{len(tried):,} values from {tried[0]} to {tried[-1]}"
            text = f"{setting_name(key)} at {values}: every difference is inside the noise."
            if hints := [change for found in measured for change in found if is_undecided(change, STRIKING)]:
                hint = describe(max(hints, key=weight))
                text = f"{setting_name(key)} at {values}: {hint}, but too few requests ran to tell that from noise."
        else:
            step = f"from {setting_value(key, base.settings[key])} to {setting_value(key, new.settings[key])}"
            named = "; ".join(map(describe, changes[:CHANGES_NAMED]))
            text = f"{setting_name(key)} {step}{under(without(base.settings, key))}: {named}."
            quiet = len(groups) - len({first.cell for first, _, found in trials if found})
            if quiet:
                text += f" In {quiet} of {len(groups)} combinations of the other settings it stayed inside the noise."
        yield Finding(kind="setting", label="SETTING", sentence=text, cells=[base.cell, new.cell])


def _changes(base: CellSummary, new: CellSummary, found: list[Difference]) -> list[Difference]:
    """Those beyond the noise: the cell's first, and then the largest of each client's."""
    real = [change for change in found if change.beyond_noise and weight(change) >= MATERIAL]
    if any(change.path == "tokens_per_s" for change in real) and base.good_share == new.good_share:
        real = [change for change in real if change.path != "goodput_requests_per_s"]
    of_clients = sorted((change for change in real if change.path.startswith("clients.")), key=weight, reverse=True)
    one_each = {change.path.rpartition(".")[0]: change for change in reversed(of_clients)}
    return [change for change in real if change not in of_clients][:2] + sorted(one_each.values(), key=weight)[::-1]
