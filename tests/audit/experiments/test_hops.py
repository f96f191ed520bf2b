"""Which hop loses a hang-up. nginx does where it is told to, and the simulated llama-server while it is busy."""

import shutil
from functools import partial

import pytest

from audit.audits import audit, in_parallel, nginx
from support.runs import slothound
from support.sim import simulator

pytestmark = [pytest.mark.real, pytest.mark.crowded, pytest.mark.xdist_group("audit-hops")]

BUSY = "buffered-disconnect-busy"
CASES = {"proxy": ("fixed", "on"), "server": ("llama-server", "off"), "both": ("llama-server", "on")}


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    def run(folder, profile, ignores):
        with (
            simulator(folder, profile=profile, tokens_per_s=50, parallel=2, ctx_size=1500) as server,
            nginx(folder, server.url, f"proxy_ignore_client_abort {ignores};") as front,
        ):
            return audit(folder / "audit", "--url", front, "--monitor-url", server.url, only=[BUSY])

    return in_parallel(**{name: partial(run, tmp_path_factory.mktemp(name), *case) for name, case in CASES.items()})


@pytest.mark.parametrize(
    ("name", "words"),
    [("proxy", "It is the proxy that loses"), ("server", "the proxy passes it on"), ("both", "the proxy loses it too")],
)
def test_only_a_hop_that_loses_it_gets_a_remedy(audits, name, words):
    check = audits[name].checks[BUSY]
    assert (check["verdict"], words in check["evidence"]) == ("fail", True), check
    advice = " ".join(remedy["text"] for remedy in check["remedy"])
    assert ("proxy_ignore_client_abort off" in advice, "Upgrade llama.cpp" in advice) == (
        name != "server",
        name != "proxy",
    )


def test_report_finds_the_same_hops_from_the_records(audits, tmp_path):
    found = audits["both"]
    copy = shutil.copytree(found.path, tmp_path / "copy", ignore=shutil.ignore_patterns("audit.json"))
    assert slothound("report", copy).returncode == 1
    assert (copy / "audit.json").read_text() == (found.path / "audit.json").read_text()
