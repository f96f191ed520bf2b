"""Periods, gaps, retention and a full disk, on a virtual clock."""

import errno
import shutil
from itertools import pairwise

import pytest
from msgspec.structs import replace

import slothound
from slothound.analysis.watched.model import PeriodSummary
from slothound.errors import CannotMeasure
from slothound.recording.watch import store
from slothound.recording.watch.display import MOST_LINES, WatchLog
from slothound.records.types import Poll
from slothound.records.watched import ServerStatus, WatchGap
from support.virtual_watch import POLL_S, START_AT, VirtualWatch


def summaries(watch):
    return [watch.folder.summary(cell, PeriodSummary) for cell in watch.folder.summarised_cells()]


def assert_no_time_is_missing(periods, from_at, to_at):
    assert [periods[0].start_at, periods[-1].end_at] == pytest.approx([from_at, to_at], abs=1e-3)
    for earlier, later in pairwise(periods):
        assert later.start_at == pytest.approx(earlier.end_at, abs=1e-3)


def idle_s(periods):
    return sum(each.states["idle"] * each.window_s for each in periods)


def test_periods_follow_each_other_without_drifting(tmp_path):
    watch = VirtualWatch(tmp_path, period_s=60)
    watch.run(1230)
    watch.close()
    periods = summaries(watch)
    assert [(each.cell, each.verdict) for each in periods] == [(cell, "clean") for cell in range(1, 22)]
    assert all(0 <= each.start_at - START_AT - 60 * index < POLL_S for index, each in enumerate(periods))
    assert_no_time_is_missing(periods, START_AT, watch.now)


@pytest.mark.parametrize(("gap_s", "cells"), [(20, 2), (70, 3), (86_400 * 365, 4)])
def test_a_gap_is_never_idle_and_costs_few_periods(tmp_path, gap_s, cells):
    watch = VirtualWatch(tmp_path, period_s=60)
    watch.run(38)
    watch.skip(gap_s, "suspended")
    watch.run(38)
    watch.close()
    periods = summaries(watch)
    assert len(periods) == cells
    assert sum(each.gap_s for each in periods) == pytest.approx(gap_s)
    assert idle_s(periods) == pytest.approx(76, abs=POLL_S)
    assert_no_time_is_missing(periods, START_AT, watch.now)


def test_a_clock_that_is_set_back_begins_a_period(tmp_path):
    watch = VirtualWatch(tmp_path, period_s=60)
    watch.run(38)
    watch.skip(-3600, "clock")
    watch.run(76)
    watch.close()
    first, *later = summaries(watch)
    assert (round(first.window_s), [gap.cause for gap in first.gaps]) == (38, ["clock"])
    assert [each.verdict for each in later] == ["clean", "clean"]
    assert_no_time_is_missing(later, START_AT + 38 - 3600, watch.now)


@pytest.mark.parametrize(("time_s", "cells"), [(4, 1), (61, 1), (63, 2)])
def test_a_watch_that_is_stopped_between_two_polls_ends_with_the_last(tmp_path, time_s, cells):
    watch = VirtualWatch(tmp_path, period_s=60)
    watch.run(time_s)
    watch.recorder.close(watch.now + 1.8)
    assert [(each.verdict, each.unobserved_s) for each in summaries(watch)] == [("clean", 0)] * cells
    assert watch.folder.open_cells() == []


def test_a_server_with_other_slots_begins_a_period(tmp_path):
    watch = VirtualWatch(tmp_path)
    watch.run(38)
    watch.recorder.add_status(ServerStatus(0, 1, watch.now + 1, "down", False))
    watch.facts = replace(watch.facts, slots=2, model="other.gguf")
    watch.run(38)
    watch.close()
    assert [(each.kind, each.ongoing) for each in summaries(watch)[0].episodes] == [("restart", False)]
    assert [(each.slots, each.model) for each in summaries(watch)] == [(4, "model.gguf"), (2, "other.gguf")]


def test_a_killed_watch_is_summarised_from_its_rows_and_its_downtime_is_a_gap(tmp_path):
    whole, killed = (VirtualWatch(tmp_path / name, busy=0.1, leaking=0.3) for name in ("whole", "killed"))
    whole.run(600), killed.run(600)
    whole.close()
    with (killed.folder.raw_path(1) / "polls.csv").open("a") as file:
        file.write("1,1,18000")
    again = VirtualWatch(tmp_path / "killed", now=killed.now + 500)
    again.run(38)
    again.close()
    (expected,), (recovered, downtime, later) = summaries(whole), summaries(again)
    assert (recovered.verdict, recovered.partial, later.verdict) == ("leak", False, "clean")
    assert recovered.leaked_s == pytest.approx(expected.leaked_s)
    assert (downtime.verdict, downtime.states["idle"], round(downtime.gap_s)) == ("unknown", 0, 500)
    assert [gap.cause for gap in downtime.gaps] == ["not_running"]


def test_old_samples_go_and_their_summaries_stay(tmp_path):
    watch = VirtualWatch(tmp_path, period_s=100, limits=(250, 10**9))
    watch.run(550)
    watch.close()
    assert (watch.folder.raw_cells(), watch.folder.summarised_cells()) == ([3, 4, 5, 6], [1, 2, 3, 4, 5, 6])
    again = VirtualWatch(tmp_path, now=watch.now + 10_000, limits=(250, 10**9))
    assert again.folder.raw_cells() == [7, 8]


def test_the_folder_stays_under_its_cap_though_one_period_would_fill_it(tmp_path):
    watch, sizes = VirtualWatch(tmp_path, limits=(10**9, 10**6), busy=0.3), []
    for _ in range(35):
        watch.run(100)
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*")))
    assert 500_000 < max(sizes) < 10**6
    assert watch.folder.raw_cells()[0] > watch.folder.summarised_cells()[0] == 1


@pytest.fixture
def disk(monkeypatch):
    def append(file, data):
        if append.full:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file, data)

    real, append.full = store.append_whole, False
    monkeypatch.setattr(store, "append_whole", append)
    return append


def test_what_a_full_disk_refuses_is_written_once_there_is_room(tmp_path, disk):
    watch = VirtualWatch(tmp_path, period_s=60, limits=(10**9, 10**9))
    watch.run(38)
    disk.full = True
    watch.run(190.1)
    assert watch.folder.summarised_cells() == []
    disk.full = False
    watch.run(38.1)
    watch.close()
    assert [each.verdict for each in summaries(watch)] == ["clean"] * 5
    assert sum(len(list(watch.folder.table(cell, Poll))) for cell in range(1, 6)) == 1 + 20 + 100 + 20
    assert ["No space left" in watch.notes[0], "written again" in watch.notes[1], len(watch.notes)] == [True, True, 2]


def test_rows_that_memory_cannot_hold_are_marked_as_missing(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(store, "_WAITING_ROWS_BYTES", 5000)
    watch = VirtualWatch(tmp_path)
    disk.full = True
    watch.run(300)
    disk.full = False
    watch.run(10)
    (gap,) = watch.folder.table(1, WatchGap)
    assert (gap.cause, gap.end_at - START_AT) == ("disk", pytest.approx(300, abs=POLL_S))
    assert not [poll for poll in watch.folder.table(1, Poll) if gap.at < poll.sent_at < gap.end_at]


def test_a_deleted_folder_ends_the_watch(tmp_path):
    watch = VirtualWatch(tmp_path / "watch")
    shutil.rmtree(tmp_path / "watch")
    with pytest.raises(CannotMeasure, match="was moved or deleted"):
        watch.run(10)
    assert not (tmp_path / "watch").exists()


def test_the_log_has_episodes_and_periods_and_no_line_for_a_poll(tmp_path, capsys):
    watch = VirtualWatch(tmp_path / "quiet", period_s=600, observers=[WatchLog()], busy=0.01)
    watch.run(1300)
    assert [line.split()[2:4] for line in capsys.readouterr().err.splitlines()] == [["period", "1"], ["period", "2"]]
    watch = VirtualWatch(tmp_path / "leaking", observers=[WatchLog()], busy=0.01, leaking=1)
    watch.run(3000)
    assert capsys.readouterr().err.count(" LEAK ") == MOST_LINES


def test_load_run_opens_a_watch_that_is_still_running(tmp_path):
    watch = VirtualWatch(tmp_path, period_s=100, limits=(150, 10**9), busy=0.1, leaking=1)
    watch.run(450)
    loaded = slothound.load_run(tmp_path)
    assert [(cell["cell"], cell["partial"]) for cell in loaded.summary["cells"]] == [(n, n == 5) for n in range(1, 6)]
    assert loaded.summary["verdict"] == "leak"
    assert loaded.slots["cell"].unique().sort().to_list() == [3, 4, 5]
    assert "leak" in loaded.episodes["kind"]
    assert loaded.requests.columns[:3] == ["at", "prompt_tokens", "output_tokens"]
