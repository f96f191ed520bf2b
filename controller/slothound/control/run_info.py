"""What run.json says of a run."""

import platform
import secrets
from importlib.metadata import version
from typing import Any, Literal

from slothound import __version__, clock
from slothound.host import describe_host
from slothound.records.types import FORMAT, RunInfo, ServerFacts
from slothound.scenario.sweep import Sweep
from slothound.servers.manager import TargetOptions


def run_info(
    sweep: Sweep,
    command: Literal["run", "audit", "ui"],
    target: TargetOptions,
    server: ServerFacts,
    options: dict[str, Any],
) -> RunInfo:
    first = sweep.base
    seed = secrets.randbelow(10**9) if first.seed is None else first.seed
    return RunInfo(
        format=FORMAT,
        id=secrets.token_hex(6),
        name=first.name,
        command=command,
        started_at=clock.now(),
        scenario=first.model_dump(mode="json") | {"seed": seed, "sweep": sweep.document.get("sweep") or {}},
        seed=seed,
        simulated=target.sim or server.simulated,
        versions={"slothound": __version__, "locust": version("locust"), "python": platform.python_version()},
        host=describe_host(),
        server=server,
        options={"document": sweep.document, "sim": target.sim, "llama_server": target.llama_server, **options},
    )
