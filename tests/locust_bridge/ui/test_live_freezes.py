"""The page shows a freeze while it lasts, and still does when the run has been judged."""

from support.runs import scenario_file
from support.sim import simulator

CLIENTS = {
    "chat": {"kind": "fast", "workload": {"output_tokens": 2000}},
    "agent": {"kind": "fast", "start_after": "2s", "workload": {"prompt_tokens": 4000, "output_tokens": 5}},
}


def test_a_freeze_shows_live(program, tmp_path):
    with (
        simulator(tmp_path, batch_size=4096, prefill_tokens_per_s=1000) as sim,
        program(tmp_path, "slothound ui", scenario_file(tmp_path, {"clients": CLIENTS}), "--url", sim.url) as ui,
    ):
        assert ui.swarm(2)["success"]
        view = ui.until(lambda live: live["slots_view"] and live["slots_view"]["freeze"])["slots_view"]
        assert view["freeze"]["sentence"].startswith("chat's streams stood still for up to")
        assert [(row["name"], row["stalled_by"][:5]) for row in view["clients"] if "stalled_by" in row] == [
            ("chat", "agent")
        ]

        def blocked(live):
            return {span[4] for slot in live["slots_view"]["slots"] for span in slot["spans"] if span[2] == "blocked"}

        assert blocked(ui.until(blocked)) == {"chat"}
        ui.stop()
        view = ui.json("/slothound/live")["slots_view"]
        assert view["invalid"] or "during the prefills of agent" in view["freeze"]["sentence"]
