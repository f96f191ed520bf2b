"""The shipped alert rules, through promtool. Each series has a sample a minute."""

import subprocess

import pytest
import yaml

from slothound.shipped_files import shipped
from support.components import program

RULES = shipped("deploy") / "prometheus-alerts.yml"
RECENT = 'slothound_episode_recent_seconds{{kind="{}", client="10.0.0.7"}}'.format
WEDGED = 'slothound_episode_ongoing{kind="wedged"}'
FULL, QUEUED, UNSEEN = "slothound_full_seconds_total", "slothound_requests_queued", "slothound_unobserved_seconds_total"
UP, INFO = 'up{job="watch", instance="a"}', 'slothound_watch_info{job="watch", instance="a"}'
UPDATED = "slothound_watch_updated_timestamp_seconds"
HEALTHY = {FULL: "0+20x30", QUEUED: "0x30", WEDGED: "0x30", UNSEEN: "0x30", UP: "1x30", INFO: "1x30"}
HEALTHY |= {UPDATED: "0+60x30", "slothound_watch_disk_full": "0x30"}
# What differs from a healthy server, and the one alert that fires in minute 20.
CASES = {
    "healthy": ({}, None),
    "a leak": ({RECENT("leak"): "_x19 3 3"}, "SlothoundLeak"),
    "a leak that is long over": ({RECENT("leak"): "3x5 stale"}, None),
    "a freeze": ({RECENT("freeze"): "_x19 12 12"}, "SlothoundFreeze"),
    "a brief freeze": ({RECENT("freeze"): "2x30"}, None),
    "a lost cache": ({RECENT("lost_cache"): "30x30"}, None),
    "full": ({FULL: "0+58x30"}, "SlothoundSaturated"),
    "full, across a restart of the watch": ({FULL: "0+60x14 50+60x15"}, "SlothoundSaturated"),
    "full for five minutes": ({FULL: "0x15 60+60x4"}, None),
    "a standing queue, and no slots": ({FULL: None, QUEUED: "3x30"}, "SlothoundSaturated"),
    "a queue that empties": ({QUEUED: "3x14 0 3x14"}, None),
    "a queue when the watch begins": ({QUEUED: "_x19 3 3"}, None),
    "wedged": ({WEDGED: "0x17 1x12"}, "SlothoundWedged"),
    "wedged for one scrape": ({WEDGED: "0x19 1 0"}, None),
    "the watch is gone": ({UP: "1x9 0x20", INFO: "1x9 stale"}, "SlothoundNotWatching"),
    "another target is gone": ({'up{job="node", instance="b"}': "0x30"}, None),
    "the watch stands still": ({UPDATED: "0+60x9 600x20"}, "SlothoundNotWatching"),
    "the server is not seen": ({UNSEEN: "0+60x30"}, "SlothoundNotWatching"),
    "the server restarts": ({UNSEEN: "0x15 40x14"}, None),
    "a full disk": ({"slothound_watch_disk_full": "1x30"}, "SlothoundNotWatching"),
}


def promtool_test(name, series, alert):
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "20m", "exp_samples": firing}
    given = [{"series": key, "values": values} for key, values in (HEALTHY | series).items() if values]
    return {"name": name, "interval": "1m", "input_series": given, "promql_expr_test": [query]}


@pytest.mark.real
def test_each_alert_fires_in_its_own_trouble_and_in_no_other(tmp_path):
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == {alert for _, alert in CASES.values() if alert}
    tests = [promtool_test(name, *case) for name, case in CASES.items()]
    texts = {
        "summary": "Streams stood still for 12 s during a prompt from 10.0.0.7.",
        "description": "Shorten that client's prompts, or find a better batch size with `slothound tune`.",
    }
    named = {"exp_labels": {"severity": "warning", "kind": "freeze", "client": "10.0.0.7"}, "exp_annotations": texts}
    freeze = tests[list(CASES).index("a freeze")]
    freeze["alert_rule_test"] = [{"eval_time": "20m", "alertname": "SlothoundFreeze", "exp_alerts": [named]}]
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests}))
    done = subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
