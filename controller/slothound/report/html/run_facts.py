"""What was run, against what, and whether the load generator kept up."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import polars as pl
import yaml

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import CellSummary
from slothound.formatting import count, number, percent, seconds, size, utc_time
from slothound.records.server_title import server_title
from slothound.records.types import RunInfo, ServerFacts
from slothound.report import views
from slothound.report.html import plot
from slothound.report.html.page import Chart, Panel, Section
from slothound.report.table import Column, Table
from slothound.security.header_values import hidden

MAX_LISTING_CHARS = 30_000
MAX_POINTS = 400
HIDDEN = "[hidden]"
_SECRET_FLAGS = ("--api-key", "--hf-token", "-hft")
_SECRET_PREFIXES = tuple(f"{flag}=" for flag in _SECRET_FLAGS)


def facts(info: RunInfo, server: ServerFacts | None = None) -> dict[str, str]:
    server = server or info.server
    found = {
        "run": f"{info.id}, started {utc_time(info.started_at)}, seed {info.seed}",
        "server": f"{title} at {server.url}" if (title := server_title(server)) else server.url,
        "model": server.models,
        "build": None if title else server.build,
        "slots": server.slots and count(server.slots),
        "context of a slot": server.slot_context and f"{count(server.slot_context)} tokens",
        "/slots": server.slots_off or "on",
        "/metrics": "on" if server.has_metrics else "off",
        "launched as": server.command and shlex.join(_without_secrets(server.command)),
        "controller": ", ".join(
            f"{key.removesuffix('_bytes')}: {size(value) if key.endswith('_bytes') else value}"
            for key, value in info.host.items()
            if value is not None
        ),
        "versions": ", ".join(f"{name} {version}" for name, version in info.versions.items()),
    }
    return {name: str(text) for name, text in found.items() if text}


def server(info: RunInfo, attempts: Sequence[AttemptAnalysis] = ()) -> Section:
    """A table for each server that the run compares."""
    started = [each.attempt.server for each in attempts if each.attempt.seed_base and each.attempt.server.name]
    others = {title: each for each in started if (title := server_title(each)) != server_title(info.server)}
    columns = [Column("", numeric=False)] * 2
    servers = (info.server, *others.values())
    return Section("Server", tables=[Table("Server", columns, list(facts(info, each).items())) for each in servers])


def scenario(info: RunInfo) -> Section:
    document = _without_secrets(hidden(info.options.get("document") or info.scenario))
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
    note = "run.json has it with every default filled in."
    cut = " It is cut short here." * (len(text) > MAX_LISTING_CHARS)
    return Section("Scenario", listing=text[:MAX_LISTING_CHARS], note=note + cut)


def _without_secrets(node: Any) -> Any:
    """The page is made to be mailed, so it shows no key that was given as an argument."""
    if isinstance(node, dict):
        return {name: _without_secrets(each) for name, each in node.items()}
    if isinstance(node, list):
        return [
            HIDDEN if before in _SECRET_FLAGS or str(each).startswith(_SECRET_PREFIXES) else _without_secrets(each)
            for before, each in pairwise([None, *node])
        ]
    return node


def health(cells: Sequence[CellSummary], attempts: Sequence[AttemptAnalysis]) -> Section:
    titles = ("workers", "peak CPU of a worker", "mean delay of a read", "worst delay of a read", "worker memory")
    columns = [Column("cell"), Column("state", numeric=False), *map(Column, titles)]
    columns += [Column("server memory"), Column("server CPU (cores)"), Column("problem", numeric=False)]
    rows = [
        [
            str(cell.cell),
            "valid" if cell.valid else views.status(cell),
            count(own.workers if own else None),
            percent(own.cpu_peak if own else None),
            seconds(own.loop_delay_mean_s if own else None),
            seconds(own.loop_delay_max_s if own else None),
            size(own.rss_peak_bytes if own else None),
            size(cell.server.rss_peak_bytes if cell.server else None),
            number(cell.server.cpu_mean if cell.server else None),
            "; ".join(problem.message for problem in cell.problems[:2]),
        ]
        for cell in sorted(cells, key=lambda cell: not cell.problems)
        for own in [cell.generator]
    ]
    return Section(
        "Generator health",
        "A late read in the generator would look like a slow server, so a cell in which it lagged is invalid.",
        [Panel("", list(_health_charts(attempts)))],
        [Table("Generator health", columns, rows).without_empty_columns()],
    )


def _health_charts(attempts: Sequence[AttemptAnalysis]) -> Iterator[Chart]:
    samples = pl.concat(each.records.health for each in attempts) if attempts else pl.DataFrame()
    if samples.height < 2:
        return
    zero_at = min(each.attempt.started_at for each in attempts)
    since_s = pl.col("at") - zero_at
    points = (
        samples.group_by((since_s // pl.max_horizontal(1, since_s.max() / MAX_POINTS)).alias("bin"))
        .agg(since_s.min(), pl.col("cpu").max(), pl.col("loop_delay_max_s").max() * 1000)
        .sort("bin")
    )
    for column, title, y_axis in (
        ("cpu", "CPU of the busiest worker", plot.share_axis("share of one core", rangemode="tozero")),
        ("loop_delay_max_s", "Worst delay of a read", plot.axis("milliseconds", rangemode="tozero")),
    ):
        line = {"x": plot.rounded(points["at"]), "y": plot.rounded(points[column])}
        style = {"line": {"color": plot.QUIET, "width": 1.5}, "mode": "lines"}
        yield plot.chart(title, [line | style], 110, half=True, xaxis=plot.axis("time in the run (s)"), yaxis=y_axis)
