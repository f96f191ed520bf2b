"""Over generated runs: each number in a finding is a figure of the cells that it names, and the exit code fits."""

import functools
import itertools
import random
import re
from xml.etree import ElementTree

import msgspec
import pytest

from slothound.report.outputs import summary_junit
from support.synthetic_records import T0, SyntheticAttempt, search_run, summary_of

SEEDS = range(24)
GATES = ["clients.chat.ttft.p50 < 900ms", "leaked_share < 2%", "error_share < 30%", "ttft.p95 < 3s"]
AXES = {
    "clients.backend.stream": [False, True],
    "clients.backend.timeouts.total": [2, 10],
    "server.parallel": [4, 6, 8],
}
NUMBER = re.compile(r"(?<![\w.])([<>]?)(\d[\d,]*(?:\.(\d+))?) ?(%|ms\b|s\b|[kMG]?B\b)?")
SCALES = {"%": 0.01, "ms": 0.001, "kB": 1e3, "MB": 1e6, "GB": 1e9}
CELLS = re.compile(r"\b[Cc]ells? (\d+(?:(?:, | and )\d+)*)")


def fill(attempt, rng):
    """chat is fast or slow, and may fail in one way. backend gives up, and its slot may run on."""
    ttft, tokens, total = rng.uniform(0.1, 1.6), rng.randint(60, 140), rng.uniform(2, 2.9)
    timings = {"server_prefill_s": 0.05, "server_decode_s": total - ttft}
    trouble = rng.choice(
        [
            {},
            {"outcome": "server_error"},
            {"outcome": "rejected", "ttft": None},
            {"outcome": "timed_out", "reason": "gap"},
            {"outcome": "abandoned", "reason": "patience", "ttft": None},
            {"asked_tokens": 1000},
            {"finish_reason": "content_filter"},
            {"prompt_tokens": 128, "cached_tokens": rng.randint(90, 128)},
            {"asked_prompt_tokens": 900, "prompt_tokens": rng.randint(200, 500)},
        ]
    )
    share = rng.choice([0.1, 0.6])
    for index in range(10):
        request = {"ttft": ttft * rng.uniform(0.9, 1.1), "total": total, "tokens": tokens, **timings}
        attempt.request(at=3 * index, slot=0, **request | (trouble if rng.random() < share else {}))
    if "backend" in attempt.scenario.clients:
        held, every = rng.choice([(1.02, 3), (rng.uniform(7, 9.9), 10), (1.02, 20)])
        hang_up = {"outcome": "timed_out", "reason": "total", "asked_tokens": 500, "held": held}
        attempt.user(
            "backend",
            total=1,
            every=every,
            slot=1,
            tokens=rng.randint(20, 60),
            **(hang_up if rng.random() < 0.7 else {}),
        )
        for item in range(3):
            attempt.request(
                "job",
                at=item,
                total=rng.uniform(1, 3),
                item=item,
                outcome=rng.choice(["completed"] * 5 + ["truncated"]),
            )
    if rng.random() < 0.85:
        attempt.poll(queued=lambda at: int(ttft > 1) * 3, server_rss_bytes=rng.randint(10**8, 10**10))
    attempt.health(worst=rng.choice([0.002, rng.uniform(0.1, 0.4)]))


@functools.cache
def generated(seed):
    rng = random.Random(seed)
    if seed % 8 == 7:
        return summary_of(search_run(lambda attempt, *_: fill(attempt, rng), gate=GATES[0]))
    keys = rng.sample(sorted(AXES), rng.choice([1, 1, 2]))
    gates, targets, attempts = rng.sample(GATES, rng.randint(0, 2)), rng.choice([{}, {"ttft": 1}]), []
    for cell, values in enumerate(itertools.product(*(AXES[key] for key in keys)), 1):
        settings = dict(zip(keys, values, strict=True))
        clients = {
            "chat": {"kind": "fast"},
            "backend": {"kind": "buffered", "stream": settings.get("clients.backend.stream", False)},
            "job": {"kind": "buffered", "batch": {"items": 3}},
        }
        problem = rng.choice([None] * 14 + ["server_down", "interrupted"])
        scenario = {"clients": clients, "gates": gates, "targets": targets}
        attempts.append(SyntheticAttempt(scenario, cell=cell, settings=settings, problem=problem))
        fill(attempts[-1], rng)
    return summary_of(attempts)


def leaves(node, path=""):
    if isinstance(node, dict):
        return [leaf for name, each in node.items() for leaf in leaves(each, f"{path}.{name}")]
    if isinstance(node, list | tuple):
        return [leaf for each in node for leaf in leaves(each, path)]
    return [(path, node)]


def unit_of(path):
    if re.search(r"share$|\.states\.|\.chance$|\.cost(_bounds)?$", path):
        return "%"
    return "s" if re.search(r"(?<!_per)_s$|(?<!queue)\.(p\d\d|max)$|\.targets\.|\.timeouts\.total$", path) else ""


def is_among(number, figures):
    """To the last digit that it shows, and in its unit."""
    edge, digits, decimals, unit = number
    scale, kind = SCALES.get(unit, 1), {"%": "%", "s": "s", "ms": "s"}.get(unit, "")
    shown, slack = float(digits.replace(",", "")), 0.1 if edge else 0.501 * 10 ** -len(decimals)
    return any(abs(abs(value) / scale - shown) <= slack for path, value in figures if unit_of(path) == kind)


def sources(summary, finding):
    """The summary's figures and texts for the cells that a finding speaks of."""
    named = {int(number) for found in CELLS.findall(finding.sentence) for number in re.findall(r"\d+", found)}
    numbers = named | set(finding.cells)
    if quoted := re.search(r"In cell (\d+), the worst|The worst is cell (\d+)", finding.sentence):
        numbers = {int(quoted[1] or quoted[2])}
        assert numbers == set(finding.cells[:1])
    parts = [cell for cell in summary.cells if cell.cell in numbers]
    parts += {"streaming": summary.streaming, "timeout": summary.timeouts}.get(finding.kind, [])
    if finding.kind in ("capacity", "limit"):
        parts += summary.capacity
    return leaves(msgspec.to_builtins(parts))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_number_is_a_figure_of_the_cells_that_its_finding_names(seed):
    summary = generated(seed)
    for finding in summary.findings:
        found = sources(summary, finding)
        figures = [(path, value) for path, value in found if type(value) in (int, float) and value < T0 * 100]
        text = finding.sentence
        # A diagnosis and a verdict are in the summary as text, and must be quoted whole.
        for path, value in found:
            if path.endswith(".diagnosis.evidence") or (path.endswith(".reason") and ".gates." not in path and value):
                text = re.sub(re.escape(value), "", text, flags=re.IGNORECASE)
        for before, after, change in re.findall(r"from ([\d.,]+) to ([\d.,]+) tokens/s \(([+-][\d.,]+)%\)", text):
            before, after, change = (float(each.replace(",", "")) for each in (before, after, change))
            assert after / before == pytest.approx(1 + change / 100, rel=0.02, abs=0.01), finding.sentence
        for gate in GATES:
            text = text.replace(gate, "")
        # What is left over counts cells, gates or samples that are needed, or is a change between two figures.
        text = CELLS.sub("", text)
        text = re.sub(r"\([+-][\d.,]+%\)|(worst of|All|needs|October|In \d+ of) \d+|\d+ (more )?cells", "", text)
        for number in NUMBER.findall(text):
            assert is_among(number, figures), (number, finding.sentence)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_claim_is_true_of_every_cell_that_it_names(seed):
    summary = generated(seed)
    cells = {cell.cell: cell for cell in summary.cells}
    for finding in summary.findings:
        named, client = [cells[number] for number in finding.cells], re.match(r"\w*", finding.sentence)[0]
        if finding.kind == "gate" and finding.label != "PASS":
            results = [gate for cell in named for gate in cell.gates if f"gate {gate.gate} " in finding.sentence]
            assert [gate.status for gate in results] == [{"FAIL": "fail", "UNKNOWN": "unknown"}[finding.label]] * len(
                named
            )
            assert len({gate.doubt for gate in results}) == 1
        elif finding.kind in ("diagnosis", "failures", "timed_out"):
            found = [cell.clients[client].diagnosis for cell in named]
            assert len({(each.cause, each.sign) for each in found}) == 1
            assert found[0].severity == max(each.severity for each in found)
        elif finding.kind == "leak":
            worst = named[0].clients[client]
            share = NUMBER.findall(re.search(r"\S+ of slot time", finding.sentence)[0])[0]
            assert worst.verdict == "leak" and is_among(share, [(".leaked_share", worst.leaked_share)])
        elif finding.kind == "clean":
            assert {cell.verdict for cell in named} == {"clean"}
        elif finding.kind == "setting" and "leaked slot time" in finding.sentence:
            assert "unknown" not in {cell.verdict for cell in named[:2]}
    for cell in summary.cells:
        for each in cell.clients.values():
            if each.diagnosis and each.diagnosis.cause == "failing":
                assert each.diagnosis.evidence.startswith(f"{each.errors} of {each.ended} request")
            assert not (each.diagnosis and each.diagnosis.cause == "healthy" and each.error_share >= 0.25)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_exit_code_agrees_with_junit_and_the_findings(seed):
    summary = generated(seed)
    totals = ElementTree.fromstring(summary_junit(summary)).attrib
    labels = {finding.label for finding in summary.findings}
    assert summary.exit_code == (1 if int(totals["failures"]) else 3 if int(totals["errors"]) else 0)
    if not summary.capacity:
        assert ("FAIL" in labels) == (summary.exit_code == 1) == any(gate.status == "fail" for gate in summary.gates)
        assert ("PASS" in labels) == (summary.exit_code == 0 and bool(summary.gates))


def test_the_generated_runs_reach_the_findings_and_the_exit_codes():
    kinds = {finding.kind for seed in SEEDS for finding in generated(seed).findings}
    assert {
        "leak",
        "gate",
        "capacity",
        "timeout",
        "setting",
        "job",
        "failures",
        "diagnosis",
        "short",
        "own_delay",
    } <= kinds
    assert {generated(seed).exit_code for seed in SEEDS} == {0, 1, 3}
