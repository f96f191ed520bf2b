"""The command that starts a scenario's server outside slothound, on the server's own default host and port."""

import os
import re
from pathlib import Path

from slothound.scenario.model import Scenario
from slothound.scenario.templates import placeholders, render
from slothound.servers.adapters import launch_command
from slothound.servers.launch import commands
from slothound.servers.manager import TargetOptions

_ADDRESS = r"(?:\w+://)?(?:\$\{host\}(?::\$\{port\})?|:?\$\{port\})"
_ADDRESS_OPTION = re.compile(rf"(?:^|\s+)(?:--?[\w-]+(?:=|\s+)|\w+=){_ADDRESS}(?=\s|$)")
_USUAL_PORT = 8080  # for a command that takes its port in no option or variable


def launch_line(scenario: Scenario, target: TargetOptions) -> list[str]:
    """An argv. Variables come first, after `env`, and a secret among them stays as its ${SLOTHOUND_NAME}.

    One that names a scratch folder is left out, so that the server uses its own.
    """
    server = scenario.server
    if target.sim:
        return commands.simulator(scenario, truth=None)
    values = commands.template_values(server, server.port or _USUAL_PORT, Path())

    def filled(text: str) -> str:
        return render(text, {name: f"${{{name}}}" for name in placeholders(text)} | values)

    words: list[str] = []
    for word in launch_command(server, target.llama_server):
        if not server.command:
            words.append(word)
        elif re.fullmatch(_ADDRESS, word) and words[-1].startswith("-"):
            words.pop()
        elif kept := _ADDRESS_OPTION.sub("", word).strip():
            words.append(filled(kept))
    variables = commands.own_variables(server)
    unset = [word for name, text in variables.items() if text is None for word in ("-u", name)]
    assigned = [
        f"{name}={os.path.expanduser(filled(text))}"  # noqa: PTH111
        for name, text in variables.items()
        if text is not None and not re.fullmatch(_ADDRESS, text) and "dir" not in placeholders(text)
    ]
    return ["env", *unset, *assigned, *words] if unset or assigned else words
