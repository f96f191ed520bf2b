"""The options that several commands share."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from slothound.control.budget import Budget
from slothound.control.workers.options import WorkerOptions
from slothound.errors import BadInput
from slothound.simulator import PROFILES

_target = partial(Option, rich_help_panel="Target (choose one)")

ScenarioName = Annotated[
    str, Argument(metavar="SCENARIO", help="A YAML file, a shipped scenario's name, or a trace or a log to replay.")
]
ServerUrl = Annotated[str | None, _target("--url", metavar="URL", help="A running server.")]
Model = Annotated[
    str | None, _target("--model", metavar="FILE.gguf|tiny", help="Launch llama-server. `tiny` needs no download.")
]
Hf = Annotated[str | None, _target("--hf", metavar="REPO", help="Launch llama-server with a Hugging Face model.")]
Sim = Annotated[str | None, _target("--sim", metavar="[PROFILE]", help=f"The simulator: {', '.join(PROFILES)}.")]
LlamaServerPath = Annotated[
    str | None, Option("--llama-server", metavar="PATH", help="The program to launch, if it is not on PATH.")
]
MonitorUrl = Annotated[
    str | None,
    Option("--monitor-url", metavar="URL", help="Read the slots here, while the load goes through a proxy at --url."),
]
Out = Annotated[Path | None, Option("--out", metavar="DIR", help="The run folder. By default, a new one under runs/.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a scenario key. May be repeated.")
]
Influx = Annotated[str | None, Option("--influx", metavar="URL", help="Also stream the run to InfluxDB.")]
BudgetTime = Annotated[
    str | None, Option("--budget", metavar="TIME", help="End within this time, such as 10min, with what is known.")
]


def with_worker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command an option for each field of `WorkerOptions`, in place of its last parameter: `worker_options`."""

    @wraps(command)
    def expanded(**given: Any) -> None:
        worker_options = WorkerOptions(*map(given.pop, WorkerOptions._fields))
        command(**given, worker_options=worker_options)

    parameters = list(signature(command).parameters.values())[:-1]
    for name, field in signature(WorkerOptions).parameters.items():
        kind, metavar, text, *limits = get_args(field.annotation)
        flag = "--" + name.replace("_", "-")
        option = Option(flag, metavar=metavar, help=text, rich_help_panel="Workers", **dict(limits))
        parameters.append(field.replace(annotation=Annotated[kind, option]))
    expanded.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded


def with_optional_profile(arguments: list[str]) -> list[str]:
    """`--sim` may stand alone. A word after it is its profile, unless that word is the command's own argument."""
    if "--sim" not in arguments:
        return arguments
    at = arguments.index("--sim")
    following = arguments[at + 1] if at + 1 < len(arguments) else "-"
    if following in PROFILES or not (following.startswith("-") or (at == 1 and arguments[0] != "audit")):
        return arguments
    return [*arguments[:at], "--sim=", *arguments[at + 1 :]]


def target_keys(
    url: str | None, model: str | None, hf: str | None, sim: str | None, monitor_url: str | None
) -> dict[str, object]:
    """TARGET, as the scenario keys that it overrides."""
    given = {"--url": url, "--model": model, "--hf": hf, "--sim": sim}
    if len(named := [option for option, value in given.items() if value is not None]) > 1:
        raise BadInput(f"{' and '.join(named)} each name a server to test. Give one.")
    if sim and sim not in PROFILES:
        raise BadInput(f"--sim: there is no profile {sim!r}. The profiles are {', '.join(PROFILES)}.")
    keys = {"server.url": url, "server.model": model, "server.hf": hf, "server.monitor_url": monitor_url}
    keys["simulator.profile"] = sim or None
    cleared: dict[str, object] = {} if sim is None else {"server.url": None}
    return cleared | {key: value for key, value in keys.items() if value is not None}


def duration_s(text: str, option: str) -> float:
    """A time above zero, written as in a scenario."""
    from slothound.scenario.base import Invalid
    from slothound.scenario.units import MAX_SECONDS, seconds

    try:
        value_s = seconds(text)
    except Invalid as error:
        raise BadInput(f"{option} {error}") from None
    if not 0 < value_s <= MAX_SECONDS:
        raise BadInput(f"{option} must be above 0 and at most {MAX_SECONDS // 3600}h, not '{text.strip()}'.")
    return value_s


def budget(text: str | None) -> Budget:
    return Budget(None if text is None else duration_s(text, "--budget"))


def share(text: str, option: str) -> float:
    """`5%` or `0.05`. A bare number from 1 up could mean either, so it is refused."""
    with suppress(ValueError):
        percent = text.strip().endswith("%")
        value = float(text.strip().removesuffix("%")) / (100 if percent else 1)
        if 0 <= value < (math.inf if percent else 1):
            return value
    raise BadInput(f"{option}: {text!r} is not a share. Write 5% or 0.05.")
