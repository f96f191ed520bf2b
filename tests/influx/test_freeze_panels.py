"""The panels on freezes, on a real influxd. The records have one freeze of 10 s, in four steps."""

import pytest
from pytest import approx

from influx.grafana import shown
from influx.influxd import publish, view_of
from support.frozen_records import one_freeze
from support.synthetic_records import T0, write_run

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("influx-freezes")]


def test_the_panels_show_who_froze_whom(influx, tmp_path):
    bucket = influx.bucket()
    view = view_of(publish(write_run(tmp_path, [one_freeze(batches=4)]).path, bucket))
    (total,) = shown(bucket, "Stalled by", view)
    assert (total["client"], total["cause"], total["stalled"]) == ("chat", "agent", approx(10, abs=0.01))
    points = {row["time"] / 1000 - T0: row["longest"] for row in shown(bucket, "Freezes", view, "1s") if row["longest"]}
    assert points == approx({5: 2.5, 7: 2.5, 10: 2.5, 12: 2.5}, abs=0.01)
    assert sum(row["state"] == "blocked: chat" for row in shown(bucket, "Slots", view, "1s")) == 10
    assert shown(bucket, "Slot time by state", view)[0]["blocked"] == approx(10 / 120)
    table = {row["client"]: row for row in shown(bucket, "Freezes and the wait for a first token", view)}
    assert (table["chat"]["longest freeze"], table["agent"]["own prefill"]) == approx((2.5, 10), abs=0.01)
    assert not shown(bucket, "Stalled by", view | {"var-client": ["agent"]})
