import io
import json
import random
import re
import typing
from xml.etree import ElementTree

import msgspec
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from slothound.analysis.model import Summary
from slothound.analysis.sweeps.comparison import compare_runs
from slothound.cli.report import report
from slothound.errors import BadInput, CannotMeasure
from slothound.records.types import Outcome, Problem
from slothound.report import views
from slothound.report.outputs import write_reports
from slothound.report.table import markdown_text
from slothound.report.terminal import cell_line, print_summary
from support.synthetic_records import CHAT, SyntheticAttempt, leak_hunt, summary_of, write_run

AWKWARD = "[bold]x[/] <b>a|b</b> *c* _d_ `e` [f](g) &amp; ~~h~~ \\ \x1b[31m\x00\nend"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def printed(summary, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_summary(summary, console)
    return console.file.getvalue()


def test_summary_json_keeps_the_contract(tmp_path):
    summary = write_reports(write_run(tmp_path, leak_hunt()))
    text = (tmp_path / "summary.json").read_text()
    cell = json.loads(text)["cells"][0]
    assert (cell["settings"], cell["valid"], cell["verdict"]) == ({"clients.backend.stream": False}, True, "leak")
    assert cell["tokens_per_s"] == pytest.approx(125 / 4)
    assert cell["bounds"]["leaked_share"][0] <= cell["leaked_share"] <= cell["bounds"]["leaked_share"][1]
    assert cell["clients"]["chat"]["ttft"]["p95"] == 1.5
    assert cell["clients"]["backend"]["ttft"]["p50"] is None
    assert cell["clients"]["backend"]["outcomes"]["timed_out"] == 6
    assert msgspec.json.decode(text, type=Summary) == summary
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("simulated", [True, False])
def test_every_output_of_a_simulated_run_says_so(tmp_path, simulated):
    summary = write_reports(write_run(tmp_path, leak_hunt(simulated=simulated)))
    texts = [(tmp_path / name).read_text() for name in ("report.md", "junit.xml")]
    for text in (*texts, printed(summary), cell_line(summary.cells[0])):
        assert ("simulated" in text.lower()) is simulated
    assert summary.simulated is summary.cells[0].simulated is simulated


def test_junit_has_a_case_for_each_gate_and_cell(tmp_path):
    write_reports(write_run(tmp_path, leak_hunt(gates=["leaked_share < 2%", "clients.chat.ttft.p99 < 9s"])))
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["6", "1", "2"]
    (failed,) = suite.findall("testcase[failure]")
    assert (failed.get("name"), failed.get("classname")) == (
        "leaked_share < 2%",
        "synthetic: cell 1 (backend.stream: false)",
    )


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_terminal_report_fits_and_leads_with_the_leak(width):
    text = printed(summary_of(leak_hunt()), width)
    assert max(map(len, text.splitlines())) <= width
    assert text.index("LEAK") < text.index("Cells") < text.index("Clients")
    assert "…" not in text


def test_text_from_outside_stays_text(tmp_path):
    good = SyntheticAttempt({**CHAT, "price": {"currency": AWKWARD}}, settings={"workload.model": AWKWARD}).user()
    bad = SyntheticAttempt(cell=2, settings={"workload.model": "other"})
    bad.attempt = msgspec.structs.replace(bad.attempt, problems=[Problem("server_down", AWKWARD)])
    summary = write_reports(write_run(tmp_path, [good, bad], name=AWKWARD))

    for text in (printed(summary, 200), cell_line(summary.cells[1])):
        assert "[bold]x[/] <b>a|b</b>" in text and "\x1b" not in text and "\x00" not in text
    page = MARKDOWN.render((tmp_path / "report.md").read_text())
    assert "&lt;b&gt;a|b&lt;/b&gt; *c* _d_ `e` [f](g) &amp;amp; ~~h~~ \\" in page
    assert not any(tag in page for tag in ("<b>", "<em>", "<a ", "<s>"))
    assert "<b>a|b</b>" in ElementTree.parse(tmp_path / "junit.xml").find(".//error").get("message")


def test_markdown_leaves_plain_names_alone():
    assert markdown_text("clients.chat.tokens_per_s: 5") == "clients.chat.tokens_per_s: 5"


def test_report_returns_the_runs_exit_code(tmp_path, capsys):
    assert report(write_run(tmp_path / "leak", leak_hunt(gates=["verdict == clean"])).path) == 1
    assert report(write_run(tmp_path / "empty", []).path) == 3
    assert "The run ended before any cell began." in capsys.readouterr().out
    with pytest.raises(BadInput, match="not a run folder"):
        report(tmp_path)


def test_a_report_that_cannot_be_written_is_one_message(tmp_path):
    folder = write_run(tmp_path, leak_hunt())
    (tmp_path / "report.md").mkdir()
    with pytest.raises(CannotMeasure, match=r"report\.md cannot be written"):
        write_reports(folder)
    assert not list(tmp_path.glob(".*"))


def random_attempt(rng, cell, repeat, stream):
    clients = {
        "chat": {"kind": "fast", "patience": {"first_token": 1}, "parser": rng.choice(["join", "incremental"])},
        "phone": {"kind": "lazy", "arrivals": {"stages": [{"rate": 9, "duration": 2}, {"rate": 1, "duration": 9}]}},
        "job": {"kind": "buffered", "stream": stream, "batch": {"items": 2}},
    }
    gates = ["ttft.p50 < 1s", "gap.p50 < 1s", "release_lag.p50 < 1s", "clients.job.job.completion_s < 9s"]
    problem = rng.choice([None] * 6 + ["interrupted", "server_down"])
    settings = {"clients.job.stream": stream, "server.timeout": (cell + 1) // 2}
    scenario = {"clients": clients, "duration": 10, "gates": gates, "targets": {"ttft": 1}, "price": {"output": 1}}
    attempt = SyntheticAttempt(scenario, cell=cell, attempt=repeat, repeat=repeat, settings=settings, problem=problem)
    outcomes = rng.sample(typing.get_args(Outcome), rng.randint(1, 4))
    for index in range(rng.choice([0, 1, 3, 40])):
        outcome = rng.choice(outcomes)
        fields = rng.choice([{}, {"server_prefill_s": 0.1, "server_decode_s": rng.uniform(0, 3)}])
        if outcome in ("dropped", "connect_error"):
            fields = {"sent_at": None, "ttft": None}
        elif outcome == "lost":
            fields = {"closed_at": None, "total_s": None, "output_tokens": None}
        elif outcome != "completed":
            fields = {"ttft": rng.choice([None, 0.1]), "reason": rng.choice(["patience", "total"])}
        total, tokens = rng.uniform(0.2, 3), rng.choice([1, 50])
        attempt.request(
            rng.choice([*clients]), at=index / 4, total=total, tokens=tokens, outcome=outcome, slot=index % 4, **fields
        )
    return attempt.poll() if rng.random() < 0.7 else attempt


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_records_gives_finite_figures_inside_their_bounds(tmp_path, seed):
    rng = random.Random(seed)
    attempts = [
        random_attempt(rng, cell, repeat, cell % 2 == 0) for repeat in range(1, 2 + seed % 2) for cell in range(1, 5)
    ]
    summary = write_reports(write_run(tmp_path, attempts))
    # NaN and infinity are written as null, so they would not come back.
    assert msgspec.json.decode((tmp_path / "summary.json").read_bytes(), type=Summary) == summary
    assert not re.search(r"\b(nan|inf|None)\b", printed(summary) + (tmp_path / "report.md").read_text())
    for cell in summary.cells:
        for path, (low, high) in cell.bounds.items():
            if (value := cell.figure(path)) is not None:
                assert low - 1e-9 <= value <= (value if high is None else high) + 1e-9, path
    assert compare_runs(summary, summary, 0).exit_code != 1


def test_a_leak_figure_needs_a_verdict_and_its_bounds_do_not():
    summary = summary_of(leak_hunt()[1:])
    (cell,) = summary.cells
    backend = msgspec.structs.replace(cell.clients["backend"], leaked_requests=3, unproven_requests=5)
    changes = {
        "verdict": "unknown",
        "leaked_share": 0.1,
        "bounds": dict.fromkeys(("leaked_share", "clients.backend.leaked_share"), (0, 0.4)),
    }
    doubted = msgspec.structs.replace(cell, clients={"backend": backend}, **changes)
    summary = msgspec.structs.replace(summary, cells=[doubted])

    def first_row(table):
        return {column.title: text for column, text in zip(table.columns, table.rows[0], strict=True)}

    row = first_row(views.cells_table(summary))
    assert (row.get("leaked"), row["leak bounds"]) == (None, "0% to 40%")
    row = first_row(views.leaks_table(summary))
    assert (row["leak bounds"], row["requests proven leaked"], row["more unproven"]) == ("0% to 40%", "3", "5")
    row = first_row(views.clients_table(summary))
    assert (row["timed out"], row["failed"]) == ("20", "0")
