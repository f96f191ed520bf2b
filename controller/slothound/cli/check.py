"""`slothound check`: validates a scenario and its prompt files, and says what a run would do. It sends no load."""

import json
import shlex
from collections.abc import Iterator

from slothound.cli.check_files import file_notes
from slothound.formatting import long_seconds, plural
from slothound.scenario.distributions import Lasting
from slothound.scenario.gates import parse_gate
from slothound.scenario.loading.loader import load
from slothound.scenario.loading.sweep import Cell, Sweep, cell_length_s
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptFile
from slothound.scenario.prompts.reading import read_files
from slothound.scenario.sample_counts import shortfall
from slothound.scenario.target import LAUNCH_KEYS
from slothound.security.header_values import hidden
from slothound.text import one_line


def check(scenario: str, overrides: list[str], url: str | None = None) -> None:
    sweep = load(scenario, overrides, {"server.url": url} if url else {})
    scenarios = [cell.scenario for cell in sweep.cells]
    files = read_files(scenarios)
    base = sweep.base
    repeated = f", run {base.repeats} times" if base.repeats > 1 else ""
    print(f"{one_line(base.name)} is valid: {plural(len(sweep.cells), 'cell')}{repeated}.")
    if base.description:
        print(one_line(base.description, 1000))
    print(f"\n{_table(sweep)}\n")
    notes = [_duration(sweep, files), *dict.fromkeys(_needs(sweep)), *file_notes(scenarios, files)]
    warnings = [*_sample_warnings(sweep, files), *_axes_without_effect(sweep), *_ttft_gates_on_buffered(sweep)]
    for line in [*notes, *dict.fromkeys(f"Warning: {text}" for text in warnings)]:
        print("  " * line.startswith(" ") + one_line(line, 1000))


def _setting(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 60)


def _load(scenario: Scenario) -> str:
    users, parts = scenario.user_counts(), []
    for name, client in scenario.clients.items():
        if client.batch:
            parts.append(f"{name} {plural(client.batch.items, 'item')}")
        elif arrivals := client.arrivals:
            schedule = plural(len(arrivals.stages), "stage") if arrivals.stages else "trace"
            parts.append(f"{name} {f'{arrivals.rate:g}/s' if arrivals.rate else schedule}")
        else:
            parts.append(f"{name} ×{users[name]}")
    return ", ".join(parts)


def _length(scenario: Scenario) -> str:
    if (length_s := cell_length_s(scenario)) is not None:
        return long_seconds(length_s)
    return plural(scenario.requests, "request") if scenario.requests else "until done"


def _table(sweep: Sweep) -> str:
    rows = [["cell", *map(one_line, sweep.swept), "length", "load"]]
    for cell in sweep.cells:
        settings = map(_setting, hidden(cell.settings).values())
        rows.append([str(cell.number), *settings, _length(cell.scenario), _load(cell.scenario)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _replay_s(scenario: Scenario, files: dict[str, PromptFile]) -> float | None:
    """Until the last arrival, where all clients replay a whole trace."""
    ends_s = []
    for client in scenario.clients.values():
        if not (client.arrivals and client.replays) or client.max_requests or scenario.requests:
            return None
        ends_s.append(
            client.start_after + (files[client.workload.prompts_key or ""].span_s or 0) / client.arrivals.speed
        )
    return max(ends_s)


def _duration(sweep: Sweep, files: dict[str, PromptFile]) -> str:
    if search := sweep.base.search:
        span = f"{search.key} from {search.min:g} to {search.max:g}, in steps of {search.step:g}"
        return f"Duration: depends on the search, which runs each cell at several values of {span}."
    lengths_s = [cell_length_s(cell.scenario) or _replay_s(cell.scenario, files) for cell in sweep.cells]
    if None in lengths_s:
        return "Duration: depends on the server's speed, since a cell ends with its last request."
    expected_s = sweep.base.repeats * sum(filter(None, lengths_s))
    return f"Duration: {long_seconds(expected_s)} of load, plus server starts and the drain after each cell."


def _needs(sweep: Sweep) -> Iterator[str]:
    base, servers = sweep.base, [cell.scenario.server for cell in sweep.cells]
    launch_axes = [key for key in sweep.swept if key.removeprefix("server.").split(".")[0] in LAUNCH_KEYS]
    must_launch = base.needs.launch or launch_axes
    if not all(server.launched or (server.url and not must_launch) for server in servers):
        reason = f", since it sweeps {', '.join(launch_axes)}" if launch_axes else ""
        launched = f"Needs: a server that slothound launches (--model or --hf){reason}."
        yield launched if must_launch else "Needs: a target (--url, --model, --hf or --sim)."
    for program in dict.fromkeys(shlex.join(each.command) if each.command else each.binary for each in servers):
        if program:
            yield f"Launches: {one_line(program, 300)}"
    clients = (client for cell in sweep.cells for client in cell.scenario.clients.values())
    if any(isinstance(client.workload.output_tokens, Lasting) for client in clients):
        yield "Outputs: sized from the server's speed, which a few requests measure before the load."
    if base.needs.slots:
        yield f"Needs: a server with exactly {plural(base.needs.slots, 'slot')}."
    for cell in sweep.cells:
        if cell.scenario.proxy:
            yield f"Needs: {cell.scenario.proxy.command[0]}, as a proxy."


def _where(cells: list[Cell], sweep: Sweep) -> str:
    if len(cells) == len(sweep.cells):
        return "each cell" if len(cells) > 1 else "the cell"
    listed = ", ".join(str(cell.number) for cell in cells[:8]) + (", …" if len(cells) > 8 else "")
    return f"cell{'s' * (len(cells) > 1)} {listed}"


def _sample_warnings(sweep: Sweep, traces: dict[str, PromptFile]) -> Iterator[str]:
    search = sweep.base.search
    cells = [sweep.variant(cell, search.key, search.min, cell.number) if search else cell for cell in sweep.cells]
    for gate in map(parse_gate, sweep.base.gates):
        found = [(cell, short) for cell in cells if (short := shortfall(gate, cell.scenario, traces))]
        opening = f"the gate '{gate.text}' needs {found[0][1].needed} samples" if found else ""
        scope = f" at {search.key} = {search.min:g}" if search else ""
        if counts := [(cell, short.at_most) for cell, short in found if short.at_most is not None]:
            where, most = _where([cell for cell, _ in counts], sweep), max(count for _, count in counts)
            yield f"{opening}, and {where}{scope} gives at most {most}. Send more requests, or gate a lower percentile."
        if limits := [(cell, short.request_s) for cell, short in found if short.request_s is not None]:
            where, limit_s = _where([cell for cell, _ in limits], sweep), min(limit for _, limit in limits)
            yield f"{opening}. For {where}{scope} to give them, requests must average under {long_seconds(limit_s)}."


def _ttft_gates_on_buffered(sweep: Sweep) -> Iterator[str]:
    for gate in map(parse_gate, sweep.base.gates):
        if gate.path[0] == "clients" and gate.path[2] == "ttft":
            clients = ((cell, cell.scenario.clients.get(gate.path[1])) for cell in sweep.cells)
            if cells := [cell for cell, client in clients if client and not client.streams]:
                yield f"the gate '{gate.text}' cannot pass in {_where(cells, sweep)}: a buffered request has no TTFT."


def _axes_without_effect(sweep: Sweep) -> Iterator[str]:
    """Such as `users` with no closed-loop client, or a workload key that every client overrides."""
    if "users" in sweep.swept and not any(cell.scenario.user_counts() for cell in sweep.cells):
        yield "sweeping users changes nothing, since clients with arrivals or a batch take no share of them."
    for key in sweep.swept:
        if key.startswith("workload.") and len({_setting(cell.settings[key]) for cell in sweep.cells}) > 1:
            field = key.split(".")[1]
            taken = {
                (name, repr(getattr(client.workload, field)))
                for cell in sweep.cells
                for name, client in cell.scenario.clients.items()
            }
            if len(taken) == len(dict(taken)):
                yield f"sweeping {key} changes nothing, since every client has a value of its own."
