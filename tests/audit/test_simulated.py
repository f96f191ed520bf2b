"""Verdicts against the simulator's log of what really happened, and what an audit writes."""

import json
import shutil
from functools import partial
from xml.etree import ElementTree

import pytest

from audit.audits import DISCONNECTS, JUDGED, audit, in_parallel
from support.runs import slothound

pytestmark = [pytest.mark.crowded, pytest.mark.xdist_group("audit-simulated")]

BUSY, QUEUED, QUIET = "buffered-disconnect-busy", "queued-disconnect", "buffered-disconnect-quiet"
READERS = ["lazy-reader", "stalled-reader"]


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audits")
    (folder / "old.json").write_text(json.dumps({"checks": [{"id": BUSY, "verdict": "fail"}]}), encoding="utf-8-sig")

    def case(name, profile, only, *settings, options=()):
        settings = ["server.parallel=2", "simulator.tokens_per_s=300", *settings]
        return partial(audit, folder / name, "--sim", profile, *options, only=only, settings=settings)

    baseline = ["--baseline", folder / "old.json"]
    # With --thorough, no check is left out where socket buffers are as large as a Mac's.
    return in_parallel(
        fixed=case("fixed", "fixed", JUDGED, options=["--thorough"]),
        backpressure=case("backpressure", "backpressure", [*READERS, "thread-exhaustion"], options=["--thorough"]),
        gauge=case("gauge", "llama-server", [BUSY], "server.args=[--no-slots]", options=baseline),
        one_slot=case(
            "one_slot",
            "llama-server",
            [QUEUED, BUSY, *READERS],
            "server.parallel=1",
            "simulator.tokens_per_s=30",
            options=baseline,
        ),
        cramped=case("cramped", "llama-server", [*DISCONNECTS, *READERS], "server.ctx_size=600"),
        capped=case("capped", "fixed", ["duration-cap"], "simulator.cap=1.5s"),
    )


def test_nothing_fails_on_a_healthy_server(audits):
    fixed = audits["fixed"]
    assert (fixed.code, fixed.verdicts) == (0, dict.fromkeys(JUDGED, "pass")), fixed.stdout
    assert not any(check["remedy"] for check in fixed.result["checks"])


def test_each_hang_up_happened_where_its_check_says(audits):
    fixed = audits["fixed"]
    truth = fixed.truth()

    def real(experiment):
        return truth[fixed.hang_ups(experiment)[0]["seed"]]

    for name in ("stream-closed", "buffered-quiet", "buffered-busy", "fast-polling"):
        assert real(name)["first_token_at"] < real(name)["disconnected_at"]
        assert real(name)["stream"] == (name == "stream-closed")
    assert real("prefill-closed")["started_at"]
    assert real("prefill-closed")["first_token_at"] is None
    assert [real(f"queued-{form}")["started_at"] for form in ("streamed", "buffered")] == [None, None]


def test_slow_readers_fail_where_the_slot_waits_for_them(audits):
    found = audits["backpressure"]
    assert found.verdicts == dict.fromkeys([*READERS, "thread-exhaustion"], "fail"), found.stdout
    check = found.checks["lazy-reader"]
    real = found.truth()[found.requests(cell=check["cells"][-1], client="lazy")[0]["seed"]]
    assert check["figures"]["pinned_s"] == pytest.approx(real["released_at"] - real["generated_at"], abs=2.5)


def test_without_slots_the_gauge_shows_the_leak(audits):
    found = audits["gauge"]
    check = found.checks[BUSY]
    assert (check["verdict"], check["source"]) == ("fail", "metrics"), found.stdout
    real = found.truth()[found.hang_ups("buffered-busy")[0]["seed"]]
    assert 2 < check["figures"]["held_s"] <= real["released_at"] - real["disconnected_at"] + 0.5


def test_only_failures_that_the_baseline_lacks_count(audits):
    old, new = audits["gauge"], audits["one_slot"]
    assert (old.code, old.checks[BUSY]["known"]) == (0, True)
    assert ElementTree.parse(old.path / "junit.xml").getroot().get("failures") == "0"
    assert (new.code, new.checks[QUEUED]["known"]) == (1, False)


def test_a_slow_server_with_one_slot_says_what_it_leaves_out(audits):
    found = audits["one_slot"]
    assert found.verdicts == {QUEUED: "fail", BUSY: "skipped", **dict.fromkeys(READERS, "skipped")}, found.stdout
    assert "one request at a time" in found.checks[BUSY]["evidence"]
    assert "--thorough" in found.checks["lazy-reader"]["evidence"]
    real = found.truth()[found.hang_ups("queued-buffered")[0]["seed"]]
    assert real["disconnected_at"] < real["started_at"]
    assert found.checks[QUEUED]["figures"]["buffered.tokens_for_nobody"] <= real["tokens"]


def test_a_small_context_gives_unknown_and_never_a_false_pass(audits):
    found = audits["cramped"]
    for name in (QUEUED, BUSY, "monitoring-starves-cancel", *READERS):
        assert found.verdicts[name] == "unknown", found.stdout
        assert "context" in found.checks[name]["evidence"]


def test_a_cap_is_reported_and_is_no_failure(audits):
    found = audits["capped"]
    assert (found.code, found.verdicts) == (0, {"duration-cap": "info"}), found.stdout
    check = found.checks["duration-cap"]
    real = found.truth()[found.requests(cell=check["cells"][-1])[0]["seed"]]
    assert real["ending"] == "capped"
    assert check["figures"]["cap_s"] == pytest.approx(real["released_at"] - real["received_at"], abs=0.5)


def test_the_server_is_idle_at_the_end(audits):
    for found in audits.values():
        assert "shutdown" not in {row["ending"] for row in found.truth().values()}


def test_the_exit_code_the_terminal_and_junit_agree(audits):
    for found in audits.values():
        found.assert_outputs_agree()
    assert audits["cramped"].code == 3


def test_the_first_remedy_for_llama_servers_buffered_leak_is_to_upgrade(audits):
    assert audits["one_slot"].checks[QUEUED]["remedy"][0]["text"].startswith("Upgrade llama.cpp")


def test_every_report_has_every_check(audits):
    found = audits["one_slot"]
    cases = {case.get("name"): case for case in ElementTree.parse(found.path / "junit.xml").iter("testcase")}
    assert list(cases) == list(found.checks)
    assert "stream: true" in cases[QUEUED].find("failure").get("message")
    assert cases[BUSY].find("skipped") is not None
    for text in (found.stdout, (found.path / "report.md").read_text(), (found.path / "report.html").read_text()):
        assert all(word in text for word in (*found.checks, "SIMULATED", "stream: true"))


def test_report_rebuilds_the_same_files_from_the_records(audits, tmp_path):
    found = audits["backpressure"]
    names = ["audit.json", "junit.xml", "report.md"]
    copy = shutil.copytree(found.path, tmp_path / "copy", ignore=shutil.ignore_patterns(*names))
    assert slothound("report", copy).returncode == 1
    assert [(copy / name).read_text() for name in names] == [(found.path / name).read_text() for name in names]


def test_report_leaves_an_audit_alone_when_its_records_are_gone(audits, tmp_path):
    found = audits["capped"]
    copy = shutil.copytree(found.path, tmp_path / "copy")
    (copy / "attempts.jsonl").write_text("")
    done = slothound("report", copy)
    assert (done.returncode, "attempts.jsonl" in done.stderr) == (2, True)
    assert (copy / "audit.json").read_text() == (found.path / "audit.json").read_text()
