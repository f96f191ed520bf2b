"""What `tune` makes of a scenario: its baseline, the user's values for launch keys, and the cells of candidates."""

from collections.abc import Iterable, Mapping
from typing import Any

from slothound.analysis.tuning.model import STAGE, TuningPlan, TuningStage
from slothound.errors import BadInput
from slothound.scenario.loading.keys import split, value_at
from slothound.scenario.loading.sweep import Cell, Sweep
from slothound.scenario.target import LAUNCH_KEYS, TEMPLATE_KEYS

_OPTIONAL = ("flags", "env", "args", "parallel", "ctx_size", "timeout")  # a server starts without these


def _is_launch_key(key: str) -> bool:
    block, name, *_ = *split(key), ""
    return block == "simulator" or (block == "server" and name in LAUNCH_KEYS)


def baseline_of(
    sweep: Sweep, set_keys: Iterable[str], budget_s: float | None, *, trade_quality: bool
) -> tuple[Sweep, TuningPlan]:
    """The baseline is a sweep of one cell. `set_keys` are those of `--set`."""
    _refuse_what_cannot_be_tuned(sweep)
    axes: dict[str, list[Any]] = sweep.document.get("sweep") or {}
    given = {key: values for key, values in axes.items() if _is_launch_key(key)}
    load = {key: values[-1] for key, values in axes.items() if key not in given}

    def needs_a_value(key: str) -> bool:
        block, name, *_ = *split(key), ""
        needed = name not in _OPTIONAL or (name in TEMPLATE_KEYS and sweep.base.server.uses(name))
        return block == "server" and needed and value_at(sweep.document, split(key)) is None

    fixed = load | {key: values[0] for key, values in given.items() if len(values) == 1 or needs_a_value(key)}
    document = sweep.document | {"sweep": {key: [value] for key, value in fixed.items()}}
    baseline = Sweep.from_document(document, sweep.source, resumed=True)
    server = baseline.base.server.model_dump(mode="json")
    pinned = {f"server.{block}.{name}": value for block in ("flags", "env") for name, value in server[block].items()}
    sizes = ("server.parallel", "server.ctx_size")
    pinned |= {key: value_at(baseline.base, split(key)) for key in sizes if key in set_keys}
    pinned |= {"server.parallel": baseline.base.needs.slots} if baseline.base.needs.slots else {}
    # A variable that carries the address or another key is no setting of its own.
    pins = {key: [value] for key, value in pinned.items() if value is not None and "${" not in str(value)}
    plan = TuningPlan(budget_s=budget_s, trade_quality=trade_quality, given=pins | given, load=load)
    return baseline, plan


def refuse_running_server(url: str | None) -> None:
    if url is not None:
        raise BadInput(
            "tune starts the server again with each set of flags, so it cannot use one that is already running. "
            "Stop that one, and give --model FILE.gguf or --hf REPO for llama-server, or a server.command for "
            "any other."
        )


def _refuse_what_cannot_be_tuned(sweep: Sweep) -> None:
    for cell in sweep.cells:
        refuse_running_server(cell.scenario.server.url)
    if (search := sweep.base.search) and _is_launch_key(search.key):
        text = f"is {search.key}, but tune needs a load there, such as users. List that key's values under sweep."
        raise sweep.source.error(("search", "key"), text)


def tuning_cell(
    baseline: Sweep, number: int, stage: TuningStage, settings: Mapping[str, Any], keys: Mapping[str, Any]
) -> Cell:
    """`settings` are the launch's and the load's. `keys` are of the scenario's top level, and do not name the cell."""
    axes = {**baseline.document["sweep"], **{key: [value] for key, value in settings.items()}}
    document = {**baseline.document, "repeats": 1, "search": None, **keys, "sweep": axes}
    cell = Sweep.from_document(document, baseline.source, resumed=True).cells[0]
    scenario = cell.scenario.model_copy(update={"search": baseline.base.search if stage == "capacity" else None})
    return Cell(number, {STAGE: stage, **settings}, scenario)
