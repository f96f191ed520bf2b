"""Grafana's JSON for each kind of panel, and the InfluxQL that the panels share."""

from typing import Any, NamedTuple

Json = dict[str, Any]
DATASOURCE = {"type": "influxdb", "uid": "slothound"}
COLUMNS = 24
VERDICTS = {
    "void": ("INVALID", "purple"),
    "unknown": ("UNKNOWN", "orange"),
    "clean": ("CLEAN", "green"),
    "leak": ("LEAK", "red"),
}
STATE_COLOURS = {
    "serving": "green",
    "blocked": "super-light-blue",
    "orphaned": "orange",
    "pinned": "yellow",
    "leaked": "red",
    "stuck": "purple",
    "foreign": "blue",
    "idle": "#80808033",
    "unobserved": "#808080",
}
_COLOURS = STATE_COLOURS | {name: colour for name, (_, colour) in VERDICTS.items()}
_NAMES = {"cell": "cell $tag_cell", "settings": "($tag_settings)", "slot": "slot $tag_slot"}
_NAMES["cause"] = "by $tag_cause"
# An attempt's own points lie at its start, so zooming in must not lose them. InfluxDB 3 Core still needs a bound.
_AROUND_THE_RANGE = "time >= ${__from}ms - 1d AND time <= ${__to}ms + 1d"
_BY_CLIENT = ("request", "hang_up", "freeze", "client_time", "client_ledger", "client_summary")


class Query(NamedTuple):
    measurement: str
    columns: dict[str, str]  # name -> expression
    by: str = ""  # tags
    where: str = "counted = true"
    in_range: bool = False  # though it is no graph

    def target(self, kind: str, *, over_time: bool = False) -> Json:
        of_watch = self.measurement.startswith("watch_")
        variables = ["watch"] if of_watch else ["run", "cell", *["client"] * (self.measurement in _BY_CLIENT)]
        conditions = [f'"{name}" =~ /^${{{name}:regex}}$/' for name in variables]
        conditions += [self.where] * bool(self.where) + [
            "$timeFilter" if over_time or self.in_range else _AROUND_THE_RANGE
        ]
        groups = ["time($__interval)"] * over_time + [f'"{tag}"' for tag in self.by.split()]
        columns = ", ".join(f'{expression} AS "{name}"' for name, expression in self.columns.items())
        text = f'SELECT {columns} FROM "{self.measurement}" WHERE {" AND ".join(conditions)}'
        text += f" GROUP BY {', '.join(groups)}" * bool(groups) + " fill(none)" * (over_time and of_watch)
        names = [_NAMES.get(tag, f"$tag_{tag}") for tag in self.by.split()]
        alias = " ".join(names + ["$col"] * (len(self.columns) > 1 or not names))
        target = {"refId": "A", "datasource": DATASOURCE, "rawQuery": True, "query": text, "resultFormat": kind}
        return target | ({} if kind == "table" else {"alias": alias})


def _panel(kind: str, title: str, description: str, target: Json, size: tuple[int, int], defaults: Json) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "gridPos": {"w": size[0], "h": size[1]},
        "datasource": DATASOURCE,
        "targets": [target],
        "fieldConfig": {"defaults": {"noValue": "–"} | defaults, "overrides": []},
    }


def _override(name: str, properties: Json) -> Json:
    return {
        "matcher": {"id": "byName", "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def _fixed(colour: str) -> Json:
    return {"mode": "fixed", "fixedColor": colour}


def _colours(query: Query) -> list[Json]:
    return [_override(name, {"color": _fixed(_COLOURS[name])}) for name in query.columns if name in _COLOURS]


def _mappings(words: dict[str, tuple[str, str]]) -> list[Json]:
    return [{"type": "value", "options": {key: {"text": text, "color": hue} for key, (text, hue) in words.items()}}]


# A verdict comes as its name or as its rank.
VERDICT_WORDS = VERDICTS | {str(rank): shown for rank, shown in enumerate(VERDICTS.values(), -1)}


def row(title: str) -> Json:
    return {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": {"w": COLUMNS, "h": 1}}


def word(title: str, description: str, query: Query, words: dict[str, tuple[str, str]], width: int) -> Json:
    """A large word on a coloured tile, for each series."""
    defaults = {"mappings": _mappings(words), "color": _fixed("gray")}
    panel = _panel("stat", title, description, query.target("time_series"), (width, 4), defaults)
    options = {"colorMode": "background", "graphMode": "none", "textMode": "value_and_name" if query.by else "value"}
    return panel | {"options": options | {"reduceOptions": {"calcs": ["lastNotNull"]}}}


def number(title: str, description: str, query: Query, unit: str, width: int) -> Json:
    """A large number for each column."""
    defaults = {"unit": unit, "color": _fixed("text")}
    panel = _panel("stat", title, description, query.target("time_series"), (width, 4), defaults)
    panel["fieldConfig"]["overrides"] = _colours(query)
    options = {"colorMode": "value", "graphMode": "none", "textMode": "auto"}
    return panel | {"options": options | {"reduceOptions": {"calcs": ["lastNotNull"]}}}


def bars(title: str, description: str, query: Query, unit: str, width: int = 8, colour: str = "blue") -> Json:
    defaults = {"unit": unit, "min": 0, "color": _fixed(colour)}
    panel = _panel("bargauge", title, description, query.target("time_series"), (width, 9), defaults)
    options = {"orientation": "horizontal", "displayMode": "basic", "namePlacement": "top", "valueMode": "text"}
    return panel | {"options": options | {"reduceOptions": {"calcs": ["lastNotNull"]}}}


def graph(title: str, description: str, query: Query, unit: str, width: int = 8, style: str = "line") -> Json:
    """`style` is line, points or stack."""
    custom = {
        "line": {"drawStyle": "line", "showPoints": "auto", "spanNulls": 4000},  # polls are up to 2 s apart
        "points": {"drawStyle": "points", "pointSize": 6},
        "stack": {"drawStyle": "bars", "fillOpacity": 80, "lineWidth": 0, "stacking": {"mode": "normal"}},
    }[style]
    defaults = {"unit": unit, "min": 0, "custom": custom, "color": {"mode": "palette-classic-by-name"}}
    panel = _panel("timeseries", title, description, query.target("time_series", over_time=True), (width, 8), defaults)
    if not query.by:
        panel["fieldConfig"]["overrides"] = _colours(query)
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    return panel | {"interval": "1s", "options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}}


def timeline(title: str, description: str, query: Query) -> Json:
    mappings = [
        {"type": "regex", "options": {"pattern": f"^({state}.*)$", "result": {"text": "$1", "color": colour}}}
        for state, colour in STATE_COLOURS.items()
    ]
    defaults = {"mappings": mappings, "color": _fixed("gray"), "custom": {"fillOpacity": 80, "lineWidth": 0}}
    target = query.target("time_series", over_time=True)
    panel = _panel("state-timeline", title, description, target, (COLUMNS, 11), defaults)
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    options = {"mergeValues": True, "showValue": "auto", "rowHeight": 0.9, "perPage": 32, "legend": legend}
    return panel | {"interval": "1s", "options": options}


def table(title: str, description: str, query: Query, units: dict[str, str], height: int = 8, worst: str = "") -> Json:
    """`units` maps a column to its unit. Rows come in the order of their cells, or from the `worst` of that column."""
    panel = _panel("table", title, description, query.target("table"), (COLUMNS, height), {"color": _fixed("text")})
    overrides = [_override(name, {"unit": unit}) for name, unit in units.items()]
    if "verdict" in query.columns:
        coloured = {"mappings": _mappings(VERDICT_WORDS), "custom.cellOptions": {"type": "color-text"}}
        overrides.append(_override("verdict", coloured))
    if "from" in query.columns:
        url = "/d/slothound-leaks?var-run=${__data.fields.run}&from=${__data.fields.from}&to=${__data.fields.to}"
        overrides.append(_override("status", {"links": [{"title": "Show this attempt", "url": url}]}))
        hidden = {"unit": "none", "decimals": 0, "custom.hideFrom.viz": True}
        overrides += [_override(name, hidden) for name in ("from", "to")]
    short = [name for name in ("cell", "attempt", "repeat", "verdict") if name in (*query.by.split(), *query.columns)]
    panel["fieldConfig"]["overrides"] = overrides + [_override(name, {"custom.width": 90}) for name in short]
    order = {name: index for index, name in enumerate([*query.by.split(), *query.columns])}
    transformations = [
        {"id": "convertFieldType", "options": {"conversions": [{"targetField": "cell", "destinationType": "number"}]}},
        {"id": "sortBy", "options": {"sort": [{"field": "cell"}]}},
        {"id": "organize", "options": {"indexByName": order, "excludeByName": {"Time": True}}},
    ]
    if worst:
        timed = not query.by  # its rows are episodes
        columns = {"indexByName": {"Time": -1} | order, "excludeByName": {"Time": not timed}}
        transformations = [
            {"id": "sortBy", "options": {"sort": [{"field": worst, "desc": True}]}},
            {"id": "organize", "options": columns | {"renameByName": {"Time": "began"}}},
        ]
        narrow = [name for name in query.columns if name != "what happened"] * timed
        panel["fieldConfig"]["overrides"] += [_override(name, {"custom.width": 150}) for name in narrow]
    return panel | {"transformations": transformations, "options": {"showHeader": True, "cellHeight": "sm"}}


def _variable(name: str, measurement: str, *, several: bool) -> Json:
    where = ("" if name in ("run", "watch") else '"run" =~ /^${run:regex}$/ AND ') + _AROUND_THE_RANGE
    variable = {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": DATASOURCE,
        "query": {"refId": name, "query": f'SHOW TAG VALUES FROM {measurement} WITH KEY = "{name}" WHERE {where}'},
        "refresh": 2,  # with the time range, so that a running sweep's new cells appear
        "sort": 2 if name in ("run", "watch") else 7,  # the newest run first; the rest in natural order
        "multi": several,
    }
    every = {"includeAll": True, "allValue": ".*", "current": {"text": "All", "value": "$__all"}}
    return variable | ({} if name == "run" else every)


def _placed(panels: list[Json]) -> list[Json]:
    """From left to right, in lines."""
    placed, x, y, line_height = [], 0, 0, 0
    for number, panel in enumerate(panels, 1):
        if x + panel["gridPos"]["w"] > COLUMNS:
            x, y, line_height = 0, y + line_height, 0
        placed.append({"id": number} | panel | {"gridPos": panel["gridPos"] | {"x": x, "y": y}})
        x, line_height = x + panel["gridPos"]["w"], max(line_height, panel["gridPos"]["h"])
    return placed


def _annotation(name: str, measurement: str, title: str, text: str, where: str = "") -> Json:
    query = Query(
        measurement, {"title": f'"{title}"', "text": f'"{text}"', "end": '"end_ms"'}, "", where, in_range=True
    )
    # Grafana names an annotation query's columns MEASUREMENT.COLUMN.
    columns = {"titleColumn": "title", "textColumn": "text", "timeEndColumn": "end"}
    target = {"refId": "Anno", "query": query.target("table")["query"], "fromAnnotations": True}
    target |= {key: f"{measurement}.{column}" for key, column in columns.items()}
    return {"name": name, "datasource": DATASOURCE, "enable": True, "iconColor": "blue", "target": target}


def watch_dashboard(uid: str, title: str, description: str, panels: list[Json]) -> Json:
    """Its annotations' sentences name no client, since Grafana reads them as HTML."""
    of_server = "(\"kind\" = 'restart' OR \"kind\" = 'wedged')"
    return dashboard(uid, title, description, panels) | {
        "tags": ["slothound watch"],
        "links": [],
        "time": {"from": "now-7d", "to": "now"},
        "refresh": "1m",
        "templating": {"list": [_variable("watch", '"watch_period"', several=True)]},
        "annotations": {"list": [_annotation("Restarts and wedges", "watch_episode", "kind", "sentence", of_server)]},
    }


def dashboard(uid: str, title: str, description: str, panels: list[Json], *, several_runs: bool = False) -> Json:
    link = {"type": "dashboards", "tags": ["slothound"], "includeVars": True, "keepTime": True, "asDropdown": False}
    return {
        "uid": uid,
        "title": title,
        "description": description,
        "tags": ["slothound"],
        "schemaVersion": 42,
        "graphTooltip": 1,
        "time": {"from": "now-15m", "to": "now"},
        "refresh": "",
        "links": [link | {"title": "slothound", "icon": "dashboard", "tooltip": "", "targetBlank": False}],
        "templating": {
            "list": [
                _variable("run", '"attempt"', several=several_runs),
                _variable("cell", '"attempt"', several=True),
                _variable("client", '"client_ledger", "request"', several=True),
            ]
        },
        "annotations": {"list": [_annotation("Cells", "attempt", "status", "annotation")]},
        "panels": _placed(panels),
    }
