"""A watch's sentences."""

import re
import time
from typing import get_args

import pytest
from msgspec.structs import replace

from slothound.analysis.watched.whole import summarise_watch
from slothound.ledger.watched.model import EpisodeKind, Source, WatchCode, WatchReason
from slothound.records.types import ServerFacts
from slothound.records.watched import GapCause
from slothound.report.watched.episode_wording import SOURCES, episode_finding
from slothound.report.watched.glance import calendar
from slothound.report.watched.watch_wording import (
    GAP_CAUSES,
    evidence_finding,
    explain_verdict,
    headline,
    period_line,
    watch_findings,
)
from support.watch_periods import AGENT, BACKEND, HOUR_S, INFO, LLAMA, episode, office_hours, period, six_hours


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    use("UTC")
    yield use
    monkeypatch.undo()
    time.tzset()


def said(*periods):
    summary = summarise_watch(INFO, periods)
    return {each.kind: each.sentence for each in watch_findings(summary, LLAMA)} | {"headline": headline(summary)}


def test_a_leak_says_who_what_when_the_cost_and_the_servers_remedy(zone):
    zone("EST5")
    leak = episode("leak", 4000, 100, 60, BACKEND, requests=2, tokens=4000)
    text = episode_finding(leak, LLAMA).sentence
    assert text.startswith(
        "127.0.0.1 (gunicorn) left 2 requests running after it hung up: 60 s of slot time (54 s to 66 s), 4,000 tokens "
        "for nobody. It began on Sun 3 Jan 20:06:40 EST, and lasted 100 s."
    )
    assert "upgrade" in text
    assert "llama" not in episode_finding(leak, ServerFacts("", name="mlx-lm")).sentence


@pytest.mark.parametrize("kind", get_args(EpisodeKind))
@pytest.mark.parametrize("known", [{}, {"client": AGENT, "requests": 3, "tokens": 900, "ongoing": True}])
def test_every_kind_has_whole_sentences_whatever_is_known(kind, known):
    one = episode(kind, 10, 9, 27, **{"requests": 0} | known)
    with_advice, without = (episode_finding(one, LLAMA, advise=advise).sentence for advise in (True, False))
    for text in with_advice, said(period(1, one))[kind]:
        assert "Mon 4 Jan 00:00:10 UTC" in text
        assert text.endswith(with_advice.removeprefix(without)) and with_advice != without
        assert not re.search(r"None|–| 0 |  ", text)
    assert ("had not ended" in without) == bool(known)


def test_every_code_has_words_and_an_unknown_verdict_a_way_out():
    assert (set(SOURCES), set(GAP_CAUSES)) == (set(get_args(Source)), set(get_args(GapCause)))
    codes = get_args(WatchCode)
    texts = {code: explain_verdict(WatchReason(code)) for code in codes}
    assert [code for code in codes[codes.index("unobserved") :] if "; " not in texts[code]] == []


def test_the_whole_watch_names_each_culprit_with_its_share():
    found = said(*six_hours())
    assert list(found) == [
        "leak",
        "wedged",
        "restart",
        "freeze",
        "lost_cache",
        "queueing",
        "saturation",
        "gap",
        "evidence",
        "headline",
    ]
    assert "7 requests ran on" in found["leak"]
    assert "from 127.0.0.1 (gunicorn) (95%) and 127.0.0.1 (open-webui) 2 (4.8%)" in found["leak"]
    assert "60 min (17% of the time) was not watched, and is not counted as idle" in found["gap"]
    assert found["headline"].startswith("5 h of watching showed 3 leaks")


def test_good_news_says_what_it_rests_on():
    assert "rests on 200 requests" in said(period(1), period(2))["clean"]
    assert "says nothing about clients that hang up" in said(period(1, serving_s=0))["clean"]
    blind = said(period(1, unknown="no_sockets"))
    assert "clean" not in blind
    assert "watch on the server's own machine" in blind["unknown"]
    assert "unknown" in blind["headline"]
    assert said(period(1, gap_s=HOUR_S))["headline"] == "Nothing has been seen of the server yet."


def test_a_server_that_stays_down_and_an_unproven_leak_are_said():
    found = said(replace(period(1, unknown="maybe_queued"), down_s=900, unobserved_s=900, leaked_s=1440))
    assert "15 min (25% of the time)" in found["down"]
    assert "The server was unavailable for 15 min." in found["headline"]
    assert "About 10% of slot time may have leaked, but that is not proven." in found["unknown"]


def test_each_missing_source_is_named_with_what_it_would_add():
    missing = {"slots": "/slots would", "gauge": "--metrics", "sockets": "own machine", "log": "--log FILE"}
    for source in missing:
        text = evidence_finding([each for each in missing if each != source], LLAMA).sentence
        assert [each for each, words in missing.items() if words in text] == [source]


def test_a_periods_line_is_one_plain_line():
    line = period_line(replace(period(1, gap_s=900), reason=WatchReason("proxy", client="a\n\x1b[2Jb")))
    assert line.startswith("period 1 (Mon 4 Jan 2027 00:00:00 to 01:00:00 UTC): unknown (a [2Jb passes on")
    assert line.endswith("100 new requests, 15 min unobserved")


def test_the_calendar_has_each_hour_in_local_time(zone):
    zone("IST-5:30")
    periods = [*six_hours(), *list(office_hours(2))[6:]]
    monday = calendar(summarise_watch(INFO, periods), periods)["Mon 4 Jan"]
    looks = ["outside", "clean", "leak", "leak", "leak", "wedged", "clean", "clean"]
    assert [hour.look for hour in monday[4:12]] == looks
    assert [hour.partly_seen for hour in monday[5:12]] == [True, False, False, False, True, True, False]


def test_a_long_gap_is_drawn_where_it_was():
    periods = [period(1, length_s=24 * HOUR_S, gap_s=4 * HOUR_S), period(3, length_s=24 * HOUR_S, unknown="proxy")]
    days = calendar(summarise_watch(INFO, periods), periods).values()
    assert ["".join(hour.look[0] for hour in day) for day in days] == ["c" * 20 + "g" * 4, "g" * 24, "u" * 24]
