"""Servers on which a hang-up harms others or the server itself, and servers that stop. Each mock has one flaw."""

import shutil
from functools import partial
from itertools import chain, repeat

import pytest

from audit.audits import audit, in_parallel
from audit.flawed import flawed
from support.runs import slothound

pytestmark = [pytest.mark.crowded, pytest.mark.xdist_group("audit-flawed")]

STREAM, QUEUED, BUSY, CAP = "stream-disconnect", "queued-disconnect", "buffered-disconnect-busy", "duration-cap"
QUIET, BLIND = "buffered-disconnect-quiet", {"shows": None, "slots": 1}


def long_answers_end_after(*lengths):
    """Those that ask for over 10 s, as a hang-up does, end after so many tokens in turn. Then all run on."""
    left = chain(lengths, repeat(10**6))
    return lambda asked: next(left) if asked > 500 else asked


def one_control_and_one_hang_up_end_early():
    control, hang_up = iter([10**6, 70]), long_answers_end_after(70)
    return lambda asked: next(control, asked) if 160 < asked <= 500 else hang_up(asked)


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flawed")

    def run(name, only, flaw, **options):
        with flawed(flaw, **options) as server:
            settings = ["server.hang_timeout=8s"] * (flaw in ("freezes", "keeps_places"))
            return audit(folder / name, "--url", server.url, only=only, settings=settings)

    cases = {
        "sound": ([STREAM, QUEUED, BUSY], None, {}),
        "evicts": ([STREAM], "evicts", {}),
        "silences_the_running": ([QUEUED], "silences", {"slots": 1}),
        "cuts_a_neighbour": ([STREAM], "cuts", {"shows": None}),
        "cuts_the_waiting": ([STREAM], "cuts", {"slots": 1}),
        "finishes_a_neighbour": ([BUSY], "finishes", {}),
        "stuck": ([STREAM, CAP], "stuck", {}),
        "refuses": ([STREAM, CAP], "keeps_places", {"shows": None, "refusal": 503}),
        "queues_for_ever": ([STREAM], "keeps_places", {"shows": None}),
        "loses_one": ([STREAM], "stuck", {"shows": None}),
        "hides_a_leak": ([QUIET], "runs_on", {**BLIND, "ends": one_control_and_one_hang_up_end_early()}),
        "short_answers": ([QUIET], "runs_on", {**BLIND, "ends": lambda asked: 70}),
        "one_short_answer": ([QUIET], None, {**BLIND, "ends": one_control_and_one_hang_up_end_early()}),
        "late": (["concurrency"], "late", {"shows": None, "slots": 4}),
        "hides_readers": (["stalled-reader"], "hides_readers", BLIND),
        "freezes_in_the_calibration": ([], "freezes", {"shows": None, "after": 2}),
        "freezes_in_a_check": ([], "freezes", {"after": 4}),
    }
    return in_parallel(**{name: partial(run, name, only, flaw, **more) for name, (only, flaw, more) in cases.items()})


def test_a_sound_server_passes_and_its_other_client_was_watched(audits):
    found = audits["sound"]
    assert (found.code, set(found.verdicts.values())) == (0, {"pass"}), found.stdout
    assert "ran on unharmed" in found.checks[STREAM]["evidence"]


def test_a_server_with_buffers_of_its_own_does_not_pass_for_one_that_frees_a_stalled_reader(audits):
    assert audits["hides_readers"].verdicts == {"stalled-reader": "fail"}, audits["hides_readers"].stdout


def test_a_request_that_is_taken_up_late_does_not_pass_for_one_that_found_the_server_full(audits):
    assert audits["late"].checks["concurrency"]["figures"]["at_once"] == 4


def test_a_cut_that_comes_with_the_new_request_is_not_blamed_on_its_hang_up(audits):
    check = audits["evicts"].checks[STREAM]
    assert (check["verdict"], "unharmed" in check["evidence"]) == ("pass", False), check


@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("silences_the_running", QUEUED, "stayed open, and had no token"),
        ("cuts_a_neighbour", STREAM, "after the hang-up"),
        ("cuts_the_waiting", STREAM, "at 0 tokens"),
        ("finishes_a_neighbour", BUSY, "finish_reason stop"),
    ],
)
def test_a_hang_up_that_harms_another_client_fails(audits, name, check, words):
    found = audits[name]
    result = found.checks[check]
    assert (found.code, result["verdict"], result["fault"]) == (1, "fail", "harm"), found.stdout
    assert words in result["evidence"]
    assert "only its own request" in result["remedy"][0]["text"]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("stuck", "stuck"),
        ("refuses", "lost_capacity"),
        ("loses_one", "lost_capacity"),
        ("queues_for_ever", "lost_capacity"),
    ],
)
def test_a_slot_that_never_comes_back_fails_and_ends_the_audit(audits, name, fault):
    found = audits[name]
    check = found.checks[STREAM]
    assert (found.code, check["verdict"], check["fault"]) == (1, "fail", fault), found.stdout
    assert check["remedy"][0]["text"].startswith("Restart the server")
    assert "Restart the server" in found.result["stopped"]
    assert found.verdicts.get(CAP, "unknown") == "unknown"
    assert not any(words in found.stdout + found.stderr for words in ("Wait for it", "others may", "llama.cpp"))


def test_lost_capacity_is_counted(audits):
    for name, left in {"refuses": 0, "loses_one": 1}.items():
        figures = audits[name].checks[STREAM]["figures"]
        assert (figures["slots_before"], figures["slots_after"]) == (2, left)
    assert "HTTP 503" in audits["refuses"].checks[STREAM]["evidence"]


@pytest.mark.parametrize("name", ["freezes_in_the_calibration", "freezes_in_a_check"])
def test_a_server_that_stops_generating_ends_the_audit_with_no_verdict(audits, name):
    found = audits[name]
    assert (found.code, set(found.verdicts.values())) == (3, {"unknown"}), found.stdout
    assert "Restart the server" in found.result["stopped"]


def test_an_answer_that_ends_by_itself_is_not_taken_for_a_cancel(audits):
    assert audits["hides_a_leak"].verdicts == {QUIET: "fail"}, audits["hides_a_leak"].stdout
    check = audits["short_answers"].checks[QUIET]
    assert (check["verdict"], "by itself after 70 tokens" in check["evidence"]) == ("unknown", True), check


def test_once_an_answer_has_ended_early_a_pass_takes_more_than_one_hang_up(audits):
    check = audits["one_short_answer"].checks[QUIET]
    assert (check["verdict"], check["figures"]["tries"] > 1) == ("pass", True), check


def test_the_exit_code_the_terminal_and_junit_agree(audits):
    for found in audits.values():
        found.assert_outputs_agree()


@pytest.mark.parametrize("name", ["silences_the_running", "refuses", "hides_a_leak"])
def test_report_finds_the_same_from_the_records(audits, tmp_path, name):
    found = audits[name]
    copy = shutil.copytree(found.path, tmp_path / "copy", ignore=shutil.ignore_patterns("audit.json"))
    assert slothound("report", copy).returncode == 1
    assert (copy / "audit.json").read_text() == (found.path / "audit.json").read_text()
