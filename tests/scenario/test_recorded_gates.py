"""A gate with its limit in the wrong unit is refused in a scenario, but not in a run folder that already holds it."""

import pytest

from slothound.cli.measure import saved_sweep
from slothound.report.outputs import write_reports
from support.synthetic_records import CHAT, SyntheticAttempt, write_run


@pytest.mark.parametrize(("gate", "status"), [("ttft.max < 5%", "fail"), ("requests < 2min", "pass")])
def test_the_run_is_reported_and_resumed(tmp_path, gate, status):
    scenario = {**CHAT, "gates": [gate]}
    attempt = SyntheticAttempt(scenario)
    attempt.request(at=1, ttft=0.1)
    summary = write_reports(write_run(tmp_path, [attempt]))
    assert [(each.gate, each.status) for each in summary.gates] == [(gate, status)]
    assert saved_sweep(tmp_path, {"document": scenario}, []).base.gates == [gate]
