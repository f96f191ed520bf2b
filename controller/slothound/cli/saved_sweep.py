"""The sweep that `resume` finishes: the one in run.json, with the header values that the folder does not keep."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from slothound.errors import BadInput
from slothound.scenario.loading.loader import load
from slothound.scenario.loading.overrides import parse_override
from slothound.scenario.loading.sweep import Sweep
from slothound.security.header_values import restored
from slothound.text import one_line


def saved_sweep(folder: Path, options: dict[str, Any], overrides: list[str]) -> Sweep:
    """The values come from `overrides`, or from the scenario's file. Only those that the run had are taken."""
    given = [dict([parse_override(text)]) for text in overrides]
    if others := [key for (key,) in given if "workload.headers" not in key]:
        raise BadInput(f"--set {one_line(others[0], 120)}: resume takes only header values, since it changes no cell.")
    document, missing = restored(options["document"], given)
    if missing and options.get("source"):
        with suppress(BadInput):  # it is gone, or changed
            document, missing = restored(document, [load(options["source"]).document])
    if missing:
        key = missing[0]
        raise BadInput(
            f"{folder} keeps no header's value, and that of {one_line(key, 120)} is not in {options.get('source')} "
            f"now. Give it as the run had it: slothound resume {shlex.quote(str(folder))} "
            f"--set {shlex.quote(one_line(key, 120))}=VALUE"
        )
    return Sweep.from_document(document, resumed=True)
