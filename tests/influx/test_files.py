"""What can be checked of the Grafana files and the image with no Grafana and no Docker engine."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from influx.grafana import ALERT, DASHBOARDS, FOLDER, PANELS, ROOT, provisioning
from support import components

_KINDS = {
    "stat": "Stat",
    "bargauge": "BarGauge",
    "timeseries": "TimeSeries",
    "state-timeline": "StateTimeline",
    "table": "Table",
}
# JSON holds an enum as its value. Grafana fills in the panel options that a dashboard leaves out.
_TYPES = """
import type { Dashboard, FieldConfig, Panel, RowPanel } from "@grafana/schema";
type Json<T> = unknown extends T ? T
  : T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
type Some<T> = T extends object ? { [K in keyof T]?: Some<T[K]> } : T;
"""


def test_the_json_is_what_build_py_writes(tmp_path):
    subprocess.run([sys.executable, "-B", FOLDER / "build.py", tmp_path], check=True)
    built = {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert built == DASHBOARDS, "run python dashboards/build.py"


def typescript(dashboards):
    lines = [_TYPES]
    for name in _KINDS.values():
        module = f"@grafana/schema/dist/esm/raw/composable/{name.lower()}/panelcfg/x/{name}PanelCfg_types.gen"
        lines.append(f'import type * as {name} from "{module}";')

    def check(value, kind):
        lines.append(f"({json.dumps(value)}) satisfies {kind};")

    for dashboard in json.loads(json.dumps(dashboards)):
        for annotation in dashboard["annotations"]["list"]:
            del annotation["target"]  # its shape is the datasource's, which publishes no schema
        check(dashboard | {"panels": []}, "Json<Dashboard>")
        for panel in dashboard["panels"]:
            check(panel, "Json<RowPanel>" if panel["type"] == "row" else "Json<Panel>")
            if name := _KINDS.get(panel["type"]):
                check(panel["options"], f"Some<Json<{name}.Options>>")
                if custom := panel["fieldConfig"]["defaults"].get("custom"):
                    check(custom, f"Json<{name}.FieldConfig>")
                for setting in (each for rule in panel["fieldConfig"]["overrides"] for each in rule["properties"]):
                    value = setting["value"]
                    for key in reversed(setting["id"].removeprefix("custom.").split(".")):
                        value = {key: value}
                    is_custom = setting["id"].startswith("custom.")
                    check(value, f"Some<Json<{name}.FieldConfig>>" if is_custom else "Json<FieldConfig>")
    return "\n".join(lines)


@pytest.mark.real
def test_dashboards_fit_grafanas_published_schema(tmp_path):
    modules = components.FOLDER / "grafana/node_modules"
    if not modules.is_dir():
        components.missing("tests/influx/package.json is not installed (see .ci/run)")
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "ours.ts").write_text(typescript(list(DASHBOARDS.values())))
    spoilt = json.dumps(DASHBOARDS["slot-leaks.json"]).replace("mergeValues", "mergeVals").replace('"bars"', '"barz"')
    (tmp_path / "spoilt.ts").write_text(typescript([json.loads(spoilt)]))
    options = "--noEmit --strict --skipLibCheck --target es2022 --module esnext --moduleResolution bundler"
    command = [components.program("node"), modules / "typescript/bin/tsc", *options.split(), "ours.ts", "spoilt.ts"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "ours.ts" not in errors, errors
    assert "mergeVals" in errors
    assert "barz" in errors


def test_every_panel_is_described_and_every_figure_has_a_unit():
    for panel in PANELS.values():
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"].get("unit") or panel["type"] not in ("timeseries", "bargauge")


def test_every_reference_leads_somewhere():
    (datasource,) = provisioning("datasources")["datasources"]
    text = json.dumps(DASHBOARDS)
    assert set(re.findall(r'"datasource": \{"type": "(\w+)", "uid": "(\w+)"', text)) == {
        (datasource["type"], datasource["uid"])
    }
    assert [step["datasourceUid"] for step in ALERT["data"]] == [datasource["uid"], "__expr__", "__expr__"]
    steps = [step["refId"] for step in ALERT["data"]]
    assert [*(step["model"]["expression"] for step in ALERT["data"][1:]), ALERT["condition"]] == steps
    by_uid = {dashboard["uid"]: dashboard for dashboard in DASHBOARDS.values()}
    titles = {panel["id"]: panel["title"] for panel in by_uid[ALERT["dashboardUid"]]["panels"]}
    assert titles[ALERT["panelId"]] == "Leaked share over time"
    assert set(re.findall(r"/d/([\w-]+)", text)) == {"slothound-leaks"} < set(by_uid)


def test_every_query_has_both_time_bounds():
    queries = re.findall(r'"query": "((?:SELECT|SHOW)(?:[^"\\]|\\.)*)"', json.dumps([DASHBOARDS, ALERT]))
    assert len(queries) > len(PANELS)
    assert [text for text in queries if not re.search(r"\$timeFilter|time >= .*__from.* time <= .*__to", text)] == []


def test_the_image_gets_all_that_the_wheel_needs_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {path.split("/")[0] for path in (*wheel["packages"], *wheel["force-include"])}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed | {"pyproject.toml", "README.md", "LICENSE"}
