import msgspec
import pytest
from pytest import approx

from support.synthetic_records import CHAT, T0, SyntheticAttempt, cell_of, leak_hunt, summary_of


def test_the_ledgers_figures_reach_the_cell_and_its_clients():
    leaking, cured = summary_of(leak_hunt()).cells
    truth = 6 * (9.9 - 1 - 2) / 120  # six requests, each past its close and the grace period, on two slots
    low, high = leaking.bounds["leaked_share"]
    assert 0 < low <= truth <= high
    assert [leaking.verdict, *(client.verdict for client in leaking.clients.values())] == ["leak", "clean", "leak"]
    assert sum(leaking.states.values()) == approx(1)
    assert leaking.orphaned_share > leaking.leaked_share
    assert leaking.clients["backend"].cost.unread_share == 1
    assert (cured.verdict, cured.leaked_share, cured.server.rss_peak_bytes) == ("clean", 0, 1_200_000_000)
    assert cured.generator.workers == 1


def test_without_slots_no_share_is_defined():
    attempt = SyntheticAttempt().user()
    attempt.request(at=1, outcome="timed_out")
    cell = attempt.cell()
    assert (cell.verdict, cell.leaked_share, cell.states, cell.clients["chat"].leaked_share) == ("unknown", *[None] * 3)
    assert (cell.queue, cell.server, cell.cost.tokens_generated) == (None, None, None)


def renumbered(attempt, repeat):
    attempt.attempt = msgspec.structs.replace(attempt.attempt, cell=1, attempt=repeat, repeat=repeat)
    return attempt


def test_across_repeats_any_leak_is_a_leak_and_one_clean_is_enough():
    leaking, clean = leak_hunt()
    unpolled = SyntheticAttempt(clean.attempt.scenario).user()
    assert cell_of([renumbered(clean, 1), renumbered(leaking, 2)]).verdict == "leak"
    assert cell_of([renumbered(unpolled, 1), renumbered(clean, 2)]).verdict == "clean"


def test_an_invalid_cell_keeps_only_its_outcomes():
    summary = summary_of(
        [SyntheticAttempt(attempt=n, problem="generator_lag").user(total=3, slot=0).poll() for n in (1, 2)]
    )
    (cell,) = summary.cells
    assert (cell.valid, cell.partial, cell.verdict, summary.exit_code) == (False, False, "unknown", 3)
    assert (cell.outcomes["completed"], [problem.kind for problem in cell.problems]) == (10, ["generator_lag"])
    assert (cell.tokens_per_s, cell.leaked_share, cell.ttft.p50, cell.clients["chat"].total.p50) == (None,) * 4
    assert summary.findings[0].label == "INVALID"


def test_a_retry_supersedes_its_invalid_attempt():
    summary = summary_of(
        [SyntheticAttempt(problem="worker_lost").user(total=1), SyntheticAttempt(attempt=2).user(total=3)]
    )
    (cell,) = summary.cells
    assert (cell.valid, cell.requests, cell.attempts, cell.problems, summary.exit_code) == (True, 10, [2], [], 0)


def test_a_repeat_that_stays_invalid_is_left_out_and_fails_the_run():
    summary = summary_of(
        [SyntheticAttempt().user(total=3), SyntheticAttempt(attempt=2, repeat=2, problem="server_down").user(total=1)]
    )
    assert (summary.cells[0].valid, summary.cells[0].requests, summary.exit_code) == (True, 10, 3)


def test_an_interrupted_cell_keeps_its_figures_as_partial():
    summary = summary_of([SyntheticAttempt(problem="interrupted").user(total=2)])
    (cell,) = summary.cells
    assert (cell.valid, cell.partial, cell.tokens_per_s, summary.exit_code) == (False, True, approx(50), 3)


def test_a_cell_interrupted_in_its_warm_up_has_no_rates():
    attempt = SyntheticAttempt({**CHAT, "warmup": 5}, problem="interrupted")
    attempt.attempt = msgspec.structs.replace(attempt.attempt, window_end_at=T0 + 2, stopped_at=T0 + 2)
    attempt.request(at=0, total=2, outcome="cut")
    assert (attempt.cell().tokens_per_s, attempt.cell().window_s) == (None, 0)


def test_no_cell_is_exit_3_and_no_request_is_no_figure():
    assert summary_of([]).exit_code == 3
    cell = SyntheticAttempt().cell()
    assert (cell.requests, cell.error_share, cell.ttft.p50, cell.stalls) == (0, None, None, None)


def test_cost_has_an_optional_price():
    attempt = SyntheticAttempt({**CHAT, "price": {"prompt": 1, "output": 10}})
    attempt.request(at=0, tokens=500, prompt_tokens=2000)
    attempt.request(at=0, ttft=None, outcome="rejected")
    cost = attempt.cell().cost
    assert (cost.prompt_tokens, cost.tokens_generated, cost.price) == (2000, 500, approx(0.007))


@pytest.mark.parametrize(("pages_out", "swapped"), [(4096, False), (2**30, True)])
def test_a_cell_that_swapped_is_flagged(pages_out, swapped):
    attempt = SyntheticAttempt().user().poll(server_rss_bytes=1, swapped_out_bytes=2**33)
    (polls,) = (rows for kind, rows in attempt.rows.items() if kind.__name__ == "Poll")
    polls[5:] = [msgspec.structs.replace(poll, swapped_out_bytes=2**33 + pages_out) for poll in polls[5:]]
    summary = summary_of([attempt])
    assert summary.cells[0].server.swapped is swapped
    assert any(finding.kind == "swapped" for finding in summary.findings) is swapped


def test_a_job_is_timed_from_its_first_item_to_its_last():
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "buffered", "batch": {"items": 4}}}})
    for at in (0, 2, 4):
        attempt.request(at=at, total=2)
    assert (attempt.cell().clients["chat"].job.completed, attempt.cell().clients["chat"].job.completion_s) == (3, None)
    attempt.request(at=6, total=1, outcome="timed_out", item=3)
    attempt.request(at=8, total=2, item=3, retry=1)
    job = attempt.cell().clients["chat"].job
    assert (job.completed, job.completion_s, job.items_per_s, job.tokens_per_s) == approx((4, 10, 0.4, 40))
