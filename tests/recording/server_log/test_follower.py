"""On real files. Each read is given its time, and each write sets the file's time of change."""

import os
import shutil
import time

import pytest
from pytest import approx

from slothound.recording.server_log.follower import LogFollower
from slothound.records.types import SlotSample

START = "system_info: n_threads = 4\n"


def launch(task, own_s=None):
    stamp = "" if own_s is None else f"{int(own_s // 60)}.{int(own_s % 60):02}.{round(own_s % 1 * 1000):03}.000 I "
    return f"{stamp}slot launch_slot_: id  0 | task {task} | processing task\n"


class FollowedLog:
    def __init__(self, path):
        self.path, self.follower = path, LogFollower(path)

    def write(self, text, path=None, mode="ab"):
        with (path or self.path).open(mode) as file:
            file.write(text if isinstance(text, bytes) else text.encode())

    def events(self):
        return [each for each in self.follower.read(1, time.time()) if each.kind == "launched"]

    def tasks(self):
        return [each.task for each in self.events()]

    def poll(self, task):
        self.follower.saw([SlotSample(1, 1, time.time() + 2, time.time() + 2, 0, True, None, task, 5)])
        return self.tasks()


@pytest.fixture
def log(tmp_path):
    followed = FollowedLog(tmp_path / "server.log")
    followed.write(START + launch(1))
    assert followed.tasks() == []  # it was there before the watch
    yield followed
    followed.follower.close()


def test_a_renamed_file_is_read_on_beside_its_successor(log):
    log.write(launch(2))
    old = log.path.rename(log.path.with_suffix(".1"))
    log.write("")
    assert log.tasks() == [2]
    log.write(launch(3), old)  # llama-server does not reopen its log
    log.path.rename(log.path.with_suffix(".2"))
    log.write("")
    assert log.tasks() == [3]
    log.write(launch(4), old)
    log.write(launch(5))
    assert (log.tasks(), log.follower.problem) == ([4, 5], None)


def test_a_deleted_file_is_read_on(log):
    with log.path.open("a", buffering=1) as server:
        log.path.unlink()
        server.write(launch(2))
        assert (log.tasks(), log.follower.problem) == ([2], None)
    log.write(launch(3))
    assert log.tasks() == [3]


@pytest.mark.parametrize("appends", [True, False])
@pytest.mark.parametrize("read_between", [True, False])
def test_copying_and_truncating_loses_and_repeats_nothing(log, appends, read_between):
    with log.path.open("ab" if appends else "r+b", buffering=0) as server:
        server.seek(0, os.SEEK_END)
        server.write(launch(2).encode())
        shutil.copy(log.path, log.path.with_name("server.log.1"))
        os.truncate(log.path, 0)
        found = log.tasks() if read_between else []
        server.write("".join(map(launch, range(3, 9))).encode())
    assert found + log.tasks() == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("tasks", [[7], [7, 8, 9]], ids=["as long", "longer"])
def test_a_restart_that_overwrites_it_is_read_from_the_start(log, tasks):
    log.write(START + "".join(map(launch, tasks)), mode="wb")
    os.utime(log.path, (0, time.time() - 0.5))
    assert log.tasks() == tasks


def test_a_file_that_is_not_there_yet_is_read_from_its_start(tmp_path):
    log = FollowedLog(tmp_path / "later" / "server.log")
    assert log.tasks() == []
    assert "is not there yet" in log.follower.problem
    log.path.parent.mkdir()
    log.write(launch(1))
    assert (log.tasks(), log.follower.problem, log.follower.usable) == ([1], None, True)


def test_a_line_counts_once_it_is_whole(log):
    found = []
    for byte in launch(123).encode():
        log.write(bytes([byte]))
        found += log.tasks()
    assert found == [123]


def test_huge_lines_and_other_bytes_do_no_harm_and_leave_no_text(log):
    for _ in range(3):
        log.write(b"a secret prompt \xff\xfe\0" * 200_000)
        assert log.tasks() == []
    log.write(launch(2) + launch(3).replace("\n", ", a secret\r\n"))
    (event,) = log.events()
    assert (event.task, "secret" in repr(event)) == (3, False)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_no_file_is_said_to_be_so(tmp_path, make):
    make(tmp_path / "log")
    log = FollowedLog(tmp_path / "log")
    assert (log.tasks(), log.follower.usable) == ([], False)
    assert "not a file" in log.follower.problem


def test_a_log_of_no_known_kind_is_said_to_be_so(tmp_path):
    log = FollowedLog(tmp_path / "access.log")
    log.write('127.0.0.1 - - "POST /v1/chat/completions HTTP/1.1" 200 -\n')
    assert (log.tasks(), log.follower.usable) == ([], False)
    assert "no known kind" in log.follower.problem


def test_events_wait_until_a_poll_shows_that_they_are_this_servers(log):
    assert log.poll(None) == []
    log.write(launch(20))
    assert log.tasks() == []
    assert log.poll(20) == [20]
    log.write(launch(21))
    assert log.tasks() == [21]


@pytest.mark.parametrize(("logged", "polled"), [([50, 60], [None] * 3), ([], [None, 9, 9]), ([50], [None, 9, 9])])
def test_another_servers_log_gives_no_events_and_is_said_to_be_so(log, logged, polled):
    log.follower.saw([SlotSample(1, 1, time.time() - 5, time.time() - 5, 0, False)])
    log.path.write_text("")
    log.write(START)
    log.tasks()
    log.write("".join(map(launch, logged)))
    assert [task for each in polled for task in log.poll(each)] == []
    assert "another server's" in log.follower.problem
    assert not log.follower.usable


def test_one_lost_line_does_not_make_it_another_servers(log):
    for task in (2, 3):
        log.write(launch(task))
        log.poll(task)
    for _ in range(5):
        log.poll(4)
    assert log.follower.usable


def written(log, text, ago_s):
    log.write(text)
    os.utime(log.path, (0, at := time.time() - ago_s))
    return at


def test_timestamps_date_each_line_against_the_last_write(tmp_path):
    log = FollowedLog(tmp_path / "server.log")
    log.follower.read(1, time.time() - 30)
    at = written(log, launch(2, 7200.25) + launch(3, 7205.5), 10)
    times = [each.at for each in log.events()]
    assert times == [approx(at - 5.25, abs=1), approx(at, abs=1)]
    assert log.follower.interval_s == 1


def test_without_timestamps_the_error_reaches_back_to_the_read_before(tmp_path):
    log = FollowedLog(tmp_path / "server.log")
    log.follower.read(1, time.time() - 30)
    at = written(log, launch(2), 10)
    (event,) = log.events()
    assert (event.at, event.clock_error_s) == (approx(at, abs=0.5), approx(20, abs=5))
    assert log.follower.interval_s == 0.25


@pytest.mark.parametrize(("stamped", "tasks"), [(True, [3, 4]), (False, [])])
def test_after_its_own_restart_the_watch_reads_what_it_missed_where_that_can_be_dated(tmp_path, stamped, tasks):
    log = FollowedLog(tmp_path / "server.log")
    at = written(log, "".join(launch(task, 100 * task + 0.5 if stamped else None) for task in (1, 2, 3, 4)), 50)
    log.follower = LogFollower(log.path, since_at=at - 150)
    events = log.events()
    assert [(each.task, each.at) for each in events] == [(n, approx(at - 400 + 100 * n, abs=0.5)) for n in tasks]
