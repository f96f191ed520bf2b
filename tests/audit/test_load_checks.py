"""The checks of long prompts and many requests, on servers that tell little or mislead, and on the simulator."""

import json
import shutil
from functools import partial

import pytest

from audit.audits import audit, in_parallel
from audit.prefilling import prefilling
from support.runs import slothound

pytestmark = [pytest.mark.crowded, pytest.mark.xdist_group("audit-load-checks")]

CACHE, RETRY, CONCURRENCY = "prompt-cache", "retry-during-prefill", "concurrency"
TRUNCATION, FREEZE, OVERCOMMIT = "prompt-truncation", "prefill-blocks-streams", "context-overcommit"
SIX = [CACHE, RETRY, CONCURRENCY, TRUNCATION, FREEZE, OVERCOMMIT]
# By name: the server's traits, the audit's options, and the verdicts that follow from the traits.
MISLEADING = {
    "always_zero": ({"cached_count": "zero", "tells": 4096}, [], {CACHE: "pass", RETRY: "pass"}),
    "forgets": ({"cached_count": "absent", "keeps": False, "tells": 4096}, [], {CACHE: "fail", RETRY: "fail"}),
    "drops_long_prompts": ({"most_kept": 3300, "tells": 8192, "context": 8192}, [], {RETRY: "fail"}),
    "refuses_retries": ({"refuses_repeats": True, "tells": 4096}, [], {RETRY: "fail", OVERCOMMIT: "skipped"}),
    "silent": (
        {"context": 1024, "too_long": "cuts"},
        ["--disruptive"],
        {CONCURRENCY: "info", TRUNCATION: "fail", OVERCOMMIT: "unknown"},
    ),
    "boasts": (
        {"claimed_slots": 4, "tells": 1024, "context": 1024, "too_long": "cuts_unseen"},
        [],
        {CONCURRENCY: "fail", TRUNCATION: "unknown"},
    ),
    "unlimited": ({"too_long": "reads"}, ["--disruptive", "--context", 1024], {TRUNCATION: "pass", OVERCOMMIT: "pass"}),
    "huge": ({"tells": 2**20, "context": 2**20}, ["--disruptive"], {TRUNCATION: "skipped", OVERCOMMIT: "skipped"}),
}


@pytest.fixture(scope="module")
def misled(tmp_path_factory):
    """By name: the audit, and the lengths of the prompts that the server got."""
    folder = tmp_path_factory.mktemp("misled")

    def run(name, traits, options, verdicts):
        with prefilling(**traits) as server:
            found = audit(folder / name, "--url", server.url, *options, only=list(verdicts))
        return found, list(map(len, server.prompts))

    return in_parallel(**{name: partial(run, name, *case) for name, case in MISLEADING.items()})


@pytest.mark.parametrize("name", MISLEADING)
def test_the_verdicts_follow_what_the_server_does_and_not_what_it_says(misled, name):
    found, _ = misled[name]
    assert found.verdicts == MISLEADING[name][2], found.stdout
    found.assert_outputs_agree()


def test_the_figures_are_the_servers(misled):
    silent, boasts = misled["silent"][0].checks, misled["boasts"][0].checks
    assert silent[CONCURRENCY]["figures"] == {"slots": None, "at_once": 2}
    assert boasts[CONCURRENCY]["figures"] == {"slots": 4, "at_once": 2}
    assert silent[TRUNCATION]["figures"]["counted_tokens"] == 1024


def test_what_is_left_out_names_the_option_that_runs_it(misled):
    assert "--context" in misled["silent"][0].checks[OVERCOMMIT]["settled_by"]
    assert "--disruptive" in misled["refuses_retries"][0].checks[OVERCOMMIT]["evidence"]
    assert all("--thorough" in check["evidence"] for check in misled["huge"][0].checks.values())


def test_a_huge_context_is_not_filled(misled):
    assert max(misled["huge"][1]) < 2000


def test_a_retry_that_is_refused_for_good_has_no_answer(misled):
    assert "no answer in 4 tries (HTTP 429" in misled["refuses_retries"][0].checks[RETRY]["evidence"]


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")

    def case(name, only, *settings):
        settings = ["server.parallel=2", "simulator.prefill_tokens_per_s=2000", *settings]
        return partial(audit, folder / name, "--sim", "fixed", only=only, settings=settings)

    return in_parallel(
        healthy=case("healthy", SIX),
        batched=case("batched", [FREEZE], "simulator.batch_size=4000"),
        stalling=case("stalling", [FREEZE], "simulator.stall_every=200", "simulator.stall=1.5s"),
        cramped=case("cramped", [FREEZE], "simulator.batch_size=4000", "server.ctx_size=2048"),
        one_slot=case("one_slot", [CONCURRENCY, FREEZE, OVERCOMMIT], "server.parallel=1"),
    )


def test_a_healthy_server_passes_all_six(simulated):
    found = simulated["healthy"]
    assert (found.code, found.verdicts) == (0, dict.fromkeys(SIX, "pass")), found.stdout
    first, retry = (
        found.requests(cell=found.checks[RETRY]["cells"][-1], client=name)[0] for name in ("impatient", "retry")
    )
    truth = found.truth()
    assert (truth[first["seed"]]["ending"], truth[first["seed"]]["first_token_at"]) == ("cancelled", None)
    assert found.checks[RETRY]["figures"]["cached_tokens"] == truth[retry["seed"]]["cached_tokens"]


def test_it_says_how_long_it_will_take_and_what_is_left(simulated):
    lines = simulated["healthy"].stderr.splitlines()
    assert any("They will take about" in line for line in lines)
    assert [line.endswith(" s left") for line in lines if line.startswith("[")] == [True] * 5 + [False]


def test_a_freeze_lasts_one_batch(simulated):
    check = simulated["batched"].checks[FREEZE]
    assert (check["verdict"], check["figures"]["freeze_s"]) == ("fail", pytest.approx(4000 / 2000, abs=0.5)), check


@pytest.mark.parametrize("name", ["stalling", "cramped"])
def test_a_stall_of_the_streams_own_or_a_short_prefill_settles_nothing(simulated, name):
    assert simulated[name].verdicts == {FREEZE: "unknown"}, simulated[name].stdout


def test_with_one_slot_nothing_runs_beside_anything(simulated):
    found = simulated["one_slot"]
    assert (found.code, found.verdicts) == (0, {CONCURRENCY: "pass", FREEZE: "skipped", OVERCOMMIT: "skipped"})


def test_report_rebuilds_the_verdicts_from_the_records(simulated, misled, tmp_path):
    for name, found in {"healthy": simulated["healthy"], "unlimited": misled["unlimited"][0]}.items():
        copy = shutil.copytree(found.path, tmp_path / name, ignore=shutil.ignore_patterns("audit.json"))
        assert slothound("report", copy).returncode == found.code
        assert json.loads((copy / "audit.json").read_text()) == found.result
