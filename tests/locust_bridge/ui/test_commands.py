"""The page launches the command that slothound was started with, and no other."""

import sys
from pathlib import Path

from support.runs import json_lines, scenario_file

STAND_IN = [sys.executable, str(Path(__file__).parents[2] / "servers/stand_in.py"), "${host}", "${port}"]


def test_no_field_of_the_form_reaches_the_command(program, tmp_path):
    notes, other = tmp_path / "notes.jsonl", f"touch {tmp_path}/ran"
    server = {"command": STAND_IN, "flags": {"size": 1}, "env": {"STAND_IN_NOTES": str(notes)}}
    scenario = {"server": server, "clients": {"chat": {"kind": "fast", "think_time": "200ms"}}}
    with program(tmp_path, "slothound ui", scenario_file(tmp_path, scenario), "--workers", 0) as ui:
        assert "launches" in ui.swarm(1, host=other)["message"]
        assert "cannot be set from the page" in ui.swarm(1, {"chat": ("fast", {"server.command": other})})["message"]
        assert "not on offer" in ui.swarm(1, scenario=str(tmp_path / "scenario.yaml"))["message"]
        extra = {"slothound_set": f"server.command={other}", "server.command": other, "llama_server": other}
        assert ui.swarm(1, scenario="abandonment", **extra)["success"]
        assert ui.until(lambda live: live["runs"])["runs"][0]["server"] == "an unknown server"
    assert [each["flags"] for each in json_lines(notes)] == [["--size", "1"]]
    assert not (tmp_path / "ran").exists()
