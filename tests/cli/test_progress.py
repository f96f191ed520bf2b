"""What progress says of a search's range and of the time left, on a made-up clock."""

import pytest

from slothound.cli import progress
from slothound.control.budget import Budget
from slothound.recording.observer import LiveAttempt, SearchProgress
from support.synthetic_records import SyntheticAttempt

STEP = SyntheticAttempt(cell=3, settings={"users": 12}).attempt


@pytest.fixture
def at(monkeypatch):
    at = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: at[0])
    return at


@pytest.mark.parametrize(
    ("known", "budget_s", "said"),
    [
        (SearchProgress("users", 8, 16, 100), None, "so far 8 to 15 users; about 1:40 left"),
        (SearchProgress("users", 8, None, 100), 600, "so far at least 8 users; about 1:40 left"),
        (SearchProgress("users", None, 16, 900), 600, "so far under 16 users; 9:48 of the budget left"),
        (SearchProgress("users", None, None, None), 600, "9:48 of the budget left"),
        (SearchProgress("clients.a.arrivals.rate", 1.5, 2, None), None, "so far at least 1.5 requests/s and under 2 "),
    ],
)
def test_a_plain_line_has_the_range_and_the_time_left(at, capsys, known, budget_s, said):
    shown = progress.PlainProgress({}, Budget(budget_s, lambda: at[0]))
    shown.search_progressed(known)
    shown.attempt_started(STEP)
    assert capsys.readouterr().err.startswith(f"cell 3 (users: 12); {said}")


@pytest.mark.parametrize("kind", [progress.PlainProgress, progress.TerminalProgress])
def test_the_time_counts_down_and_an_estimate_that_has_passed_is_dropped(at, capsys, monkeypatch, kind):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    shown, lines = kind({}, Budget()), []
    shown.search_progressed(SearchProgress("users", 8, 16, 100))
    shown.attempt_started(STEP)
    for at[0] in (40, 120):
        capsys.readouterr()
        shown.tick(LiveAttempt(STEP))
        lines.append(capsys.readouterr().err)
    shown.close()
    assert "about 1:00 left" in lines[0] and "left" not in lines[1]
    assert all("so far 8 to 15 users" in line for line in lines)
