"""The answer of a capacity search, in every report."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from slothound.analysis.model import AloneBreach, CapacityLimit
from slothound.analysis.summary import summarize
from slothound.analysis.sweeps.comparison import compare_runs
from slothound.records.types import OUT_OF_TIME
from slothound.report.findings.comparison_wording import worded_comparison
from slothound.report.findings.registry import worded
from slothound.report.html.capacity import capacity
from slothound.report.outputs import summary_junit
from slothound.report.views import main_tables
from support.synthetic_records import run_info, said, search_run, summary_of


def holding(users):
    """A search from 1 to 16 users, which begins with 8 and 12. The target is 1 s."""

    def load(attempt, settings, _):
        ttft = 0.5 if settings["users"] <= users else 1.5
        attempt.user(ttft=ttft, total=ttft + 1, every=3)

    return search_run(load)


def out_of_time(attempts, whole):
    """The budget ran out in the step after the `whole` ones."""
    cut = attempts[whole]
    cut.attempt = replace(cut.attempt, problems=[OUT_OF_TIME], spent_budget_s=90)
    return summary_of(attempts[: whole + 1])


def with_answer(**fields):
    attempts = holding(10)
    info = run_info(attempts)
    summary = summarize(info, [each.analysis() for each in attempts])
    (found,) = summary.capacity
    if limit := fields.pop("limit", None):
        fields["limit"] = CapacityLimit(gate=found.failed_gates[0], **limit)
    return worded(replace(summary, capacity=[replace(found, **fields)]), info)


def search_case(summary):
    return ElementTree.fromstring(summary_junit(summary)).findall(".//testcase")[-1]


def test_the_answer_leads_with_the_users_the_first_target_the_cause_and_the_next_step():
    summary = with_answer(limit={"cause": "queueing", "requests": 9, "queue_s": 1.2, "prefill_s": 0.3, "decode_s": 0})
    answer, cause, advice = summary.findings[:3]
    assert [each.label for each in (answer, cause, advice)] == ["CAPACITY", "CAUSE", "NEXT"]
    assert answer.sentence.startswith("The server meets the gates with 10 users")
    assert "for median time to first token breaks first. With 11 users, ttft.p50 < 1s fails (1.5 s)" in answer.sentence
    assert cause.sentence == (
        "The cause is queueing: requests wait for one of the 4 slots. With 11 users, the 9 requests that missed the "
        "target spent on average 1.2 s in the queue and 300 ms on their own prompts."
    )
    assert advice.sentence.startswith("Try more slots")
    assert search_case(summary)[0].text == f"{answer.sentence} {cause.sentence} {advice.sentence}"


@pytest.mark.parametrize(
    ("cause", "named", "advice"),
    [
        ("prefill", "cause is prefill", "Shorten the prompts"),
        ("decode", "cause is decode", "Try fewer slots"),
        ("context", "error was: no room.", "larger context"),
        ("errors", "requests failed", "server's log"),
        ("unknown", "cause is unknown", "To see the cause"),
    ],
)
def test_each_cause_has_its_own_advice(cause, named, advice):
    summary = with_answer(limit={"cause": cause, "error": "no room"})
    assert named in said(summary, "limit") and advice in said(summary, "next")


def test_one_request_alone_gives_its_figure_and_the_prompt_that_fits():
    sizes = {"prompt_tokens": 1200, "output_tokens": 1, "longer_share": 0.1, "fits_prompt_tokens": 210, "fits_s": 0.9}
    alone = AloneBreach(gate="ttft.p50 < 1s", cell=1, figure="ttft", measured_s=5.2, limit_s=1, requests=3, **sizes)
    summary = with_answer(value=None, cell=None, fails_at=1, alone=alone, steps=[])
    text = said(summary, "capacity")
    assert text.startswith("No user fits") and "1,200 tokens, its time to first token was 5.2 s or more" in text
    assert "A prompt of 210 tokens fits" in text and "about 210 tokens" in said(summary, "next")
    (chart,) = capacity(summary).panels[0].charts
    points = {trace["name"]: (trace["x"], trace["y"]) for trace in chart.figure["data"]}
    assert points == {"fail": ([1200], [5.2]), "pass": ([210], [0.9])}


@pytest.mark.parametrize(
    ("users", "whole", "known", "code"),
    [(10, 2, "8 to 11 users", 0), (10, 1, "at least 8 users", 0), (3, 1, "under 8 users", 3), (10, 0, None, 3)],
)
def test_a_budget_leaves_a_range_which_passes_only_with_a_proven_end(users, whole, known, code):
    summary = out_of_time(holding(users), whole)
    answer = summary.findings[0]
    assert answer.sentence.startswith(
        "The budget of 90 s ran out" + (f", so the answer is a range: {known}." if known else ".")
    )
    assert (answer.tone, summary.exit_code) == ("warning", code)
    assert search_case(summary)[0].tag == ("error" if code else "system-out")
    assert "slothound resume" in said(summary, "next") and said(summary, "next").startswith("About ") == bool(whole)


@pytest.mark.parametrize(("users", "code", "text"), [(10, 3, "did not finish"), (14, 0, "rose from at least 8 users")])
def test_a_capacity_has_risen_only_once_it_is_above_the_base_runs_range(users, code, text):
    comparison = worded_comparison(compare_runs(out_of_time(holding(10), 2), summary_of(holding(users)), 0.05))
    assert comparison.exit_code == code and text in comparison.findings[0].sentence


def test_the_table_and_the_chart_have_the_load_in_order_against_the_target():
    summary = summary_of(holding(10))
    assert [row[:4] for row in main_tables(summary)[0].rows] == [
        ["8", "pass", "500 ms", "████····│"],
        ["10", "pass", "500 ms", "████····│"],
        ["11", "fail", "✗ 1.5 s", "████████│████"],
        ["12", "fail", "✗ 1.5 s", "████████│████"],
    ]
    (chart,) = capacity(summary).panels[0].charts
    line, passed, failed = chart.figure["data"]
    assert (line["x"], line["y"]) == ([8, 10, 11, 12], [0.5, 0.5, 1.5, 1.5])
    assert [(each["name"], each["x"]) for each in (passed, failed)] == [("pass", [8, 10]), ("fail", [11, 12])]
    assert passed["marker"]["symbol"] != failed["marker"]["symbol"]
    target, answer = chart.figure["layout"]["shapes"]
    assert (target["y0"], target["label"]["text"], answer["x0"]) == (1, "target 1 s", 10)
