"""Three machines made of network namespaces: `hub` has the controller and the server, and each of the others a worker.

Nothing in them has a route out, and the host's own network is not touched.
"""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from support.components import program

HUB = "10.0.0.1"


@dataclass(frozen=True)
class Machine:
    name: str

    @property
    def prefix(self):
        return [program("ip"), "netns", "exec", self.name]

    def ip(self, words):
        subprocess.run([program("ip"), "-n", self.name, *words.split()], check=True)

    def drop(self, match):
        """From now on, matching packets vanish in both directions, with no word to either end."""
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {rule} drop; }}\n"
            for hook, rule in (("input", f"tcp sport {match}"), ("output", f"tcp dport {match}"))
        )
        rules = f"table inet faults {{\n{chains}}}\n"
        subprocess.run([*self.prefix, program("nft"), "-f", "-"], input=rules, text=True, check=True)


@contextmanager
def machines():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("network namespaces need root on Linux")
    ip, stem = program("ip"), f"slothound-test-{uuid.uuid4().hex[:8]}"
    hub, *others = made = [Machine(f"{stem}-{name}") for name in ("hub", "a", "b")]
    with ExitStack() as stack:
        for machine in made:
            subprocess.run([ip, "netns", "add", machine.name], check=True)
            stack.callback(subprocess.run, [ip, "netns", "delete", machine.name], check=True)
            machine.ip("link set lo up")
        hub.ip(f"address add {HUB}/32 dev lo")
        for number, machine in enumerate(others, 1):
            hub.ip(f"link add to{number} type veth peer name out netns {machine.name}")
            hub.ip(f"address add 10.0.{number}.1/24 dev to{number}")
            hub.ip(f"link set to{number} up")
            machine.ip(f"address add 10.0.{number}.2/24 dev out")
            machine.ip("link set out up")
            machine.ip(f"route add {HUB}/32 via 10.0.{number}.1")
        yield made
