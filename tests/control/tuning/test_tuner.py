"""Whole tunings against servers whose best flags are known."""

import json

import pytest

from support.tuning import BATCH, OTHER, SCENARIO, SETTINGS, SLOTS, VirtualTuning

# As llama-server was measured: the smallest batches freeze a stream for longer again.
FREEZE_S = {2048: 4.2, 1024: 4.0, 512: 2.2, 256: 1.2, 128: 0.7, 64: 3.2, 32: 1.7}
GAP = "gap.max"


def freezing(flags, spec):
    return {"gap": FREEZE_S[flags[BATCH]]}


def is_search(spec):
    return spec.cell.settings["stage"] == "search"


@pytest.fixture(scope="module")
def found():
    tuning = VirtualTuning(freezing)
    return tuning, tuning.run()


@pytest.mark.xdist_group("found")
class TestAFreeze:
    def test_the_best_batch_is_found_though_a_smaller_one_is_worse(self, found):
        result = found[1]
        assert (result.verdict, result.exit_code, result.best.settings) == ("better", 0, {BATCH: 128})
        assert (result.baseline.figures[GAP], result.best.figures[GAP]) == (4.2, 0.7)
        assert result.best.room == pytest.approx(0.3)
        assert json.loads(result.best.command[-1]) == {"batch_size": 128}

    def test_the_diagnosis_comes_before_the_adapters_order_and_nothing_runs_twice(self, found):
        tried = [each.settings for each in found[1].candidates]
        assert [list(each) for each in tried[:3]] == [[], [BATCH], [BATCH]]
        assert len({json.dumps(each, sort_keys=True) for each in tried}) == len(tried) < 10

    def test_fewer_slots_are_no_cure_unless_a_gate_would_show_the_queue(self, found):
        assert {each.settings.get(SLOTS) for each in found[1].candidates} == {None, 8}

    def test_the_rounds_alternate_on_new_launches_and_new_requests(self, found):
        tuning = found[0]
        order = [(BATCH in settings, repeat) for settings, repeat in tuning.ran("confirmation")]
        assert order == [(False, 3), (True, 3), (True, 4), (False, 4), (False, 5), (True, 5)]
        assert tuning.launches == len(tuning.ran()) - 1
        assert {repeat for _, repeat in tuning.ran("search")} == {1}

    @pytest.mark.parametrize("attempt", [0, 3, 9])
    def test_resume_runs_what_an_unbroken_tuning_runs(self, found, attempt):
        tuning = VirtualTuning(freezing)
        so_far = tuning.run(interrupt_at=attempt)
        assert (so_far.verdict, so_far.exit_code, so_far.rounds) == ("unconfirmed" if attempt else "unknown", 3, 0)
        assert so_far.best.settings == {0: {}, 3: {BATCH: 128}, 9: {BATCH: 128}}[attempt]
        assert tuning.run().best == found[1].best
        assert tuning.ran() == found[0].ran()


def test_a_winner_that_was_only_lucky_is_not_reported():
    def lucky(flags, spec):
        return {"gap": 0.2 if is_search(spec) and flags[OTHER] == 2 else 0.8}

    result = VirtualTuning(lucky, settings=SETTINGS[:1]).run()
    assert (result.verdict, result.exit_code, result.best) == ("as_good", 0, result.baseline)
    assert (result.challenger.settings, result.challenger.figures[GAP]) == ({OTHER: 2}, 0.8)


def test_a_narrow_win_must_be_repeated_before_it_adds_a_flag():
    def once(flags, spec):
        return {"gap": 0.7 if spec.repeat == 1 and flags[OTHER] == 2 else 0.8}

    tuning = VirtualTuning(once, settings=SETTINGS[:1])
    result = tuning.run()
    assert [repeat for _, repeat in tuning.ran("search")] == [1, 1, 2, 2]
    assert (result.verdict, result.challenger, result.rounds) == ("as_good", None, 3)


def test_a_large_gain_within_the_noise_gets_more_rounds_and_is_not_claimed():
    def erratic(flags, spec):
        return {"gap": 0.5 if flags[OTHER] == 1 else 0.1 if spec.repeat % 2 else 0.9}

    result = VirtualTuning(erratic, settings=SETTINGS[:1]).run()
    assert (result.verdict, result.rounds, result.best.settings) == ("unproven", 6, {})
    assert result.gain.low < 1 < result.gain.factor


def test_a_breach_that_is_cured_counts_though_another_gate_is_noisy():
    def noisy(flags, spec):
        return (
            {"gap": 1.1, "ttft": 0.1} if flags[OTHER] == 1 else {"gap": 0.1, "ttft": [0.1, 0.95, 0.9][spec.repeat % 3]}
        )

    result = VirtualTuning(noisy, SCENARIO | {"gates": ["gap.max < 1s", "ttft.p50 < 1s"]}, SETTINGS[:1]).run(
        budget_s=130
    )
    assert result.gain.low < 1
    assert (result.verdict, result.best.settings) == ("better", {OTHER: 2})


def test_what_got_worse_is_named_and_a_gate_that_nothing_meets_exits_1():
    def slower(flags, spec):
        return {"gap": 4, "total": 2.2} if flags[OTHER] == 1 else {"gap": 1.5, "total": 4.4}

    result = VirtualTuning(slower, settings=SETTINGS[:1]).run()
    assert (result.verdict, result.exit_code) == ("better", 1)
    assert "clients.chat.total.p50" in result.worse
    assert not {GAP, "clients.chat.ttft.p50"} & set(result.worse)


def test_candidates_that_fail_or_are_refused_are_results():
    def fragile(flags, spec):
        return {"problem": "server_down"} if flags[BATCH] == 128 else freezing(flags, spec)

    tuning = VirtualTuning(fragile, settings=SETTINGS[1:], refuses=lambda flags: flags[SLOTS] > 4 and "too large")
    result = tuning.run()
    assert [each.outcome for each in result.candidates if each.settings == {BATCH: 128}] == ["failed"]
    assert [each.outcome for each in result.candidates if SLOTS in each.settings] == ["skipped"]
    assert result.verdict == "better"
    assert result.best.figures[GAP] <= FREEZE_S[512]


def test_a_winner_that_crashes_in_one_round_is_not_recommended():
    def crashing(flags, spec):
        return {"gap": 4} if flags[OTHER] == 1 else {"problem": "server_down"} if spec.repeat == 4 else {"gap": 0.1}

    result = VirtualTuning(crashing, settings=SETTINGS[:1]).run()
    assert (result.best.settings, result.exit_code) == ({}, 1)


def test_speed_that_comes_from_cut_prompts_does_not_count():
    def truncating(flags, spec):
        counted = {"asked_prompt_tokens": 4000, "prompt_tokens": 4000 if flags[OTHER] == 1 else 1000}
        return {"gap": 0.8 if flags[OTHER] == 1 else 0.1, **counted}

    result = VirtualTuning(truncating, settings=SETTINGS[:1]).run()
    assert ([each.outcome for each in result.candidates], result.best.settings) == (["measured", "degraded"], {})


def test_a_short_budget_shortens_the_search_and_still_confirms():
    tuning = VirtualTuning(freezing)
    result = tuning.run(budget_s=55)
    assert (result.verdict, result.rounds) == ("better", 3)
    assert tuning.now_s < 55
    assert result.cut_short
    assert OTHER in result.untried


def test_with_no_gates_it_shortens_the_waits_and_exits_0():
    result = VirtualTuning(freezing, SCENARIO | {"gates": []}, SETTINGS[2:]).run()
    assert (result.goal, result.exit_code, result.best.room) == ("speed", 0, None)
    assert result.best.settings == {BATCH: 128}
