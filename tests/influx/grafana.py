"""Runs the dashboards' queries as Grafana's InfluxDB datasource fills them in."""

import json
import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "dashboards"
DASHBOARDS = {path.name: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
RUN_DASHBOARDS = [each for name, each in DASHBOARDS.items() if name != "watch.json"]


def panels_of(*dashboards):
    return {panel["title"]: panel for each in dashboards for panel in each["panels"] if panel["type"] != "row"}


PANELS = panels_of(*DASHBOARDS.values())
WHOLE_RANGE = "10000w"  # an interval that makes a graph one point


def provisioning(kind):
    (path,) = (FOLDER / "provisioning" / kind).iterdir()
    return yaml.safe_load(path.read_text())


(ALERT,) = provisioning("alerting")["groups"][0]["rules"]


def filled(query, view, interval=WHOLE_RANGE):
    """`view` is a dashboard link's parameters. A variable that it lacks is All."""

    def variable(match):
        values = view.get(f"var-{match[1]}")
        return f"({'|'.join(map(re.escape, values))})" if values else ".*"

    query = re.sub(r"\$\{(\w+):regex\}", variable, query).replace("$__interval", interval)
    query = query.replace("${__from}", str(view["from"][0])).replace("${__to}", str(view["to"][0]))
    return query.replace("$timeFilter", f"time >= {view['from'][0]}ms and time <= {view['to'][0]}ms")


def shown(bucket, title, view, interval=WHOLE_RANGE):
    (target,) = PANELS[title]["targets"]
    return bucket.rows(filled(target["query"], view, interval), epoch="ms")


def alerting(bucket, view):
    """The leaked share of each cell for which the rule fires."""
    query, _, threshold = (step["model"] for step in ALERT["data"])
    (limit,) = threshold["conditions"][0]["evaluator"]["params"]
    return {row["cell"]: row["leaked"] for row in bucket.rows(filled(query["query"], view)) if row["leaked"] > limit}
