"""A made-up tuning in words, for each of its verdicts."""

import io
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from rich.console import Console

from slothound.analysis.model import Difference, GateResult, Summary
from slothound.analysis.tuning.model import Candidate, Gain, Launch, Tuning
from slothound.records.reader import RunFolder
from slothound.report.html.reported_run import ReportedRun
from slothound.report.tuning.flags import flags_text, paste_line
from slothound.report.tuning.outputs import tuning_junit, tuning_markdown, write_tuning_reports
from slothound.report.tuning.terminal import print_tuning
from slothound.report.tuning.wording import tuning_findings
from support import browser
from support.runs import run

FREEZE, TTFT, BATCH = "clients.chat.freeze.longest_s", "clients.long.ttft.p50", "server.flags.batch-size"
GATE = f"{FREEZE} < 1s"
COMMAND = ["llama-server", "-m", "/my models/" + "long-" * 30 + ".gguf"]
SUMMARY = Summary(format=1, id="x", name="mix", simulated=False, model=None, exit_code=0, cells=[])


def launch(freeze_s, ttft_s, *flags, **settings):
    status = "pass" if freeze_s < 1 else "fail"
    gate = GateResult(gate=GATE, cell=1, status=status, value=freeze_s, judged_on=freeze_s, reason=f"{freeze_s} s")
    figures, bounds = {FREEZE: freeze_s, TTFT: ttft_s}, {TTFT: (ttft_s - 0.5, ttft_s + 0.5)}
    return Launch(command=[*COMMAND, *flags], settings=settings, figures=figures, bounds=bounds, gates=[gate])


BASELINE, WINNER = launch(4, 4), launch(0.8, 5, "--batch-size", "128", **{BATCH: 128})
TUNED = Tuning(
    name="mix",
    simulated=False,
    goal="room",
    aims=[GATE],
    verdict="better",
    exit_code=0,
    baseline=BASELINE,
    best=WINNER,
    challenger=WINNER,
    gain=Gain(5, 4, 6),
    changes=[
        Difference(path=FREEZE, base=4, new=0.8, low=-3.4, high=-3, change_low=-0.85, change_high=-0.75),
        Difference(path=TTFT, base=4, new=5, low=0.4, high=1.6, change_low=0.1, change_high=0.4),
    ],
    worse=[TTFT],
    rounds=3,
    candidates=[
        Candidate(cell=1, settings={}, outcome="measured", figures={FREEZE: 4.4}, led=True),
        Candidate(cell=2, settings={BATCH: 128}, outcome="measured", figures={FREEZE: 0.333}, led=True),
        Candidate(cell=3, settings={BATCH: 64}, outcome="dropped", figures={FREEZE: 3.2}),
        Candidate(cell=4, settings={"server.parallel": 64}, outcome="failed", problem="Out of <b>memory</b>"),
    ],
)
KEPT = {"best": BASELINE, "exit_code": 1}


def said(tuning):
    return {each.label: each.sentence for each in tuning_findings(tuning)}


def printed(tuning, width=60):
    console = Console(file=io.StringIO(), width=width)
    print_tuning(tuning, SUMMARY, console, Path("runs/x"))
    return console.file.getvalue()


def test_the_answer_has_the_confirmed_figures_and_their_price():
    found = said(TUNED)
    assert list(found)[:3] == ["TUNED", "WORSE", "PASS"]
    assert (
        "--batch-size 128" in found["TUNED"]
        and "from 4 s to 800 ms (-80%, 95% interval -85% to -75%)" in found["TUNED"]
    )
    assert "from 4 s to 5 s (+25%, 95% interval +10% to +40%)" in found["WORSE"]
    assert "333" not in str(found)


def test_no_loss_is_claimed_that_the_noise_could_hide():
    noisy = Difference(path=TTFT, base=4, new=4, low=-1, high=2, change_low=-0.25, change_high=0.5)
    assert "could hide a loss of up to 50% in long's" in said(replace(TUNED, changes=[noisy], worse=[]))["PRICE"]


def test_less_context_and_a_quantised_cache_are_part_of_the_price():
    key = "server.flags.cache-type-k"
    best = replace(WINNER, slot_context=2048, settings={key: "q8_0"})
    tuning = replace(TUNED, baseline=replace(BASELINE, slot_context=8192), best=best, worse=[], trades_quality=[key])
    assert "2,048 tokens of context, down from 8,192" in said(tuning)["WORSE"]
    assert "--cache-type-k may change the answers" in said(tuning)["WORSE"]


@pytest.mark.parametrize(
    ("changed", "label", "phrase", "junit"),
    [
        ({}, "TUNED", "Launch with", (0, 0)),
        ({"best": launch(2, 5, **{BATCH: 128}), "exit_code": 1}, "NOT ENOUGH", "still fails a gate", (2, 0)),
        (KEPT | {"verdict": "as_good", "gain": Gain(1.02, 0.9, 1.2)}, "NO GAIN", "defaults are as good", (2, 0)),
        (KEPT | {"verdict": "as_good", "challenger": None, "changes": []}, "NO GAIN", "none beat it", (2, 0)),
        (KEPT | {"verdict": "as_good", "cut_short": True}, "NO GAIN", "what there was time to try", (2, 0)),
        (KEPT | {"verdict": "unproven", "gain": Gain(2, 0.5, 8)}, "UNPROVEN", "more than the noise", (2, 0)),
        ({"verdict": "unconfirmed", "changes": [], "rounds": 0, "exit_code": 3}, "SO FAR", "resume", (0, 1)),
        ({"verdict": "unknown", "best": BASELINE, "rounds": 0, "exit_code": 3}, "UNKNOWN", "resume", (0, 1)),
    ],
)
def test_each_verdict_has_its_answer_and_ends_with_its_line(changed, label, phrase, junit):
    tuning = replace(TUNED, **changed)
    first, line = tuning_findings(tuning)[0], paste_line(tuning.best.command)
    assert first.label == label and phrase in first.sentence
    assert ("PASS" in said(tuning)) == (label == "TUNED")
    assert printed(tuning).splitlines()[-1] == line
    assert f"\n    {line}\n" in tuning_markdown(tuning, SUMMARY)
    totals = ElementTree.fromstring(tuning_junit(tuning, SUMMARY)).attrib
    assert (int(totals["failures"]), int(totals["errors"])) == junit


def test_candidates_are_marked_as_exploratory_and_say_why_they_were_lost():
    markdown = tuning_markdown(TUNED, SUMMARY)
    confirmed, tried = markdown.split("(exploratory)")
    assert "333 ms" in tried and "333 ms" not in confirmed and "4.5 s to 5.5 s" in confirmed
    assert "dropped | stopped early" in tried and r"failed | Out of \<b\>memory" in tried


def test_settings_are_named_as_the_server_knows_them():
    settings = {"server.ctx_size": 8192, "server.flags.kv-unified": False, "server.env.OLLAMA_NUM_PARALLEL": 4}
    assert flags_text(settings) == "--ctx-size 8192 (without --kv-unified) OLLAMA_NUM_PARALLEL=4"
    assert flags_text({"server.flags.ub": 64}) == "-ub 64"


def test_a_shell_reads_the_line_as_the_same_words():
    words = ["a b", "it's", "$(echo x)", "two\nlines\x1b[0m", "", "é", "K=Bearer ${SLOTHOUND_KEY}$HOME"]
    line = paste_line(["printf", "%s|", *words])
    echoed = subprocess.run(["bash", "-c", line], env={"SLOTHOUND_KEY": "k y"}, capture_output=True, text=True)
    assert line.isprintable() and echoed.stdout.split("|")[:-1] == [*words[:-1], "K=Bearer k y$HOME"]


@pytest.mark.real
def test_the_first_screen_of_the_page_has_the_answer_and_text_stays_text(tmp_path):
    done = run(
        tmp_path, {"clients": {"chat": {"kind": "fast"}}, "workload": {"output_tokens": 5}, "requests": 2}, "--sim"
    )
    reported = ReportedRun.read(RunFolder(done.path))
    hostile = Candidate(cell=5, settings={"server.flags.x": "<img src=x>"}, outcome="skipped", problem="<i>no</i>")
    best = replace(WINNER, command=[*WINNER.command, "</pre>  <i>"])
    tuning = replace(TUNED, best=best, candidates=[*TUNED.candidates, hostile])
    write_tuning_reports(reported.folder, reported.attempts, reported.summary, tuning)
    with browser.chromium() as chromium:
        for width, height, scheme in ((1280, 720, "light"), (390, 844, "dark")):
            with browser.visit(
                chromium, (done.path / "report.html").as_uri(), width, height, color_scheme=scheme
            ) as seen:
                page = seen.page
                page.wait_for_selector("body[data-drawn]")
                assert page.inner_text(".command") == paste_line(best.command)
                for text in ("Launch with", "The price"):
                    assert page.get_by_text(text).bounding_box()["y"] < height - 60
                assert page.evaluate("document.documentElement.scrollWidth") == width
                assert page.evaluate(
                    "[...document.querySelectorAll('.rows')].every(e => e.scrollWidth <= e.clientWidth)"
                )
                assert page.locator("img, i").count() == 0 and "<i>no</i>" in page.inner_text("#section-2")
                ink, paper = (
                    page.evaluate(f"getComputedStyle(document.body).{x}") for x in ("color", "backgroundColor")
                )
                assert abs(int(ink[4:].split(",")[0]) - int(paper[4:].split(",")[0])) > 150
            assert seen.errors == []
