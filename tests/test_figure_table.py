"""The figure table agrees with the summary, refuses unknown names, and is all that a new figure needs."""

import json
import subprocess
import sys
import typing
from pathlib import Path

import msgspec
import pytest

from slothound.analysis.model import CellSummary, ClientSummary
from slothound.figure_table import FIGURES, figure_label, figure_paths, figure_spec
from slothound.ledger.slot_time import STATES
from slothound.records.types import Outcome
from support.synthetic_records import SyntheticAttempt

# In a process of its own, since the summary's fields follow the table when they are first imported.
NEW_FIGURE = """
from slothound.figure_table import FIGURES, FigureSpec

new = FigureSpec("retry_share", "share of requests", "share of retries", headline="cell", chart="Sent again")
FIGURES[new.name] = new

from slothound.analysis.figures.formulas import formula, share

@formula
def retry_share(of):
    return share(of, "retry_share", "retries", "requests")

import sys
from pathlib import Path
from slothound.cli import main
from slothound.scenario.loading.sweep import Sweep
from support.synthetic_records import CHAT, SyntheticAttempt, write_run

def repeats(retried, cell=1):
    scenario = Sweep.from_document({**CHAT, "gates": ["clients.chat.retry_share < 20%"]}).document
    for repeat in (1, 2, 3):
        attempt = SyntheticAttempt(scenario, cell=cell, attempt=repeat, repeat=repeat, settings={"users": cell})
        for index in range(10):
            attempt.request(at=index, retry=int(index < retried))
        yield attempt

write_run(Path("base"), [*repeats(1), *repeats(1, cell=2)])
write_run(Path("new"), [*repeats(1), *repeats(5, cell=2)])
for sys.argv[1:] in (["report", "new"], ["compare", "base", "new"]):
    try:
        main()
    except SystemExit:
        pass
"""


def numeric_paths(struct):
    for field in msgspec.structs.fields(struct):
        if field.name in ("outcomes", "states"):
            keys = STATES if field.name == "states" else typing.get_args(Outcome)
            yield from (f"{field.name}.{key}" for key in keys)
        elif field.name == "verdict":
            yield field.name
        elif typing.get_origin(field.type) not in (dict, list):
            for kind in typing.get_args(field.type) or [field.type]:
                if kind in (int, float):
                    yield field.name
                elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
                    yield from (f"{field.name}.{path}" for path in numeric_paths(kind))


def test_gates_can_name_exactly_the_summarys_figures():
    of_cell = set(numeric_paths(CellSummary)) - {"cell", "failed_repeats", "window_s", "slots"}
    of_client = {f"clients.a.{path}" for path in numeric_paths(ClientSummary)} - {"clients.a.users"}
    evidence = ("diagnosis", "collateral", "lockout", "reason")  # they explain a finding or a verdict
    figures = {path for path in of_cell | of_client if not any(name in path.split(".") for name in evidence)}
    assert figure_paths(["a"]) == figures


@pytest.mark.parametrize(
    ("suffix", "units"),
    [
        ("_share", {"share of requests", "share of slot time", "share of tokens"}),
        ("_bytes", {"bytes"}),
        ("_per_s", {"tokens/s", "requests/s", "per second"}),
        ("_s", {"seconds", "tokens/s", "requests/s", "per second"}),
        (".p95", {"seconds"}),
    ],
)
def test_units_agree_with_names(suffix, units):
    assert {figure.unit for name, figure in FIGURES.items() if name.endswith(suffix)} == units


def test_a_label_names_the_client_and_falls_back_on_the_name():
    assert (figure_label("clients.chat.ttft.p50"), figure_label("stalls")) == ("chat's median TTFT", "stalls")


def test_an_unknown_name_is_an_error():
    attempt = SyntheticAttempt().user()
    cell, totals, nobody = attempt.cell(), attempt.analysis().totals(), attempt.analysis().totals("nobody")
    for read in (figure_spec, figure_label, cell.figure, totals.count, totals.sample, nobody.count):
        with pytest.raises(KeyError):
            read("tokens_per_sec")


def test_a_new_figure_reaches_the_summary_gates_compare_and_the_report(tmp_path):
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{NEW_FIGURE}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    cells = json.loads((tmp_path / "new/summary.json").read_text())["cells"]
    assert [(cell["retry_share"], cell["clients"]["chat"]["retry_share"]) for cell in cells] == [(0.1, 0.1), (0.5, 0.5)]
    assert [(gate["status"], gate["reason"]) for cell in cells for gate in cell["gates"]] == [
        ("pass", "10%"),
        ("fail", "50%"),
    ]
    assert "share of retries rose from 10% to 50%" in " ".join(done.stdout.split("WORSE")[1].split())
    assert "Sent again" in (tmp_path / "new/report.html").read_text()
