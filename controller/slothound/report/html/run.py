"""report.html for a run and for an audit."""

from collections.abc import Iterator, Sequence

import polars as pl

from slothound.analysis.attempt import AttemptAnalysis, analyse_all, final_attempts
from slothound.analysis.model import CellSummary, Finding
from slothound.errors import BadInput
from slothound.formatting import utc_time
from slothound.records.reader import RunFolder
from slothound.report import views
from slothound.report.files import write_text
from slothound.report.findings.diagnosis_wording import title
from slothound.report.html import freezes, latency, run_facts, slot_time, sweeps, timeline, traces
from slothound.report.html.capacity import capacity
from slothound.report.html.page import Chart, Page, Panel, Section, render
from slothound.report.html.plot import client_pens
from slothound.report.html.prompt_cache import prompt_cache
from slothound.report.html.reported_run import ReportedRun, left_out
from slothound.report.table import Table

FILE = "report.html"
MAX_TRACED_CELLS = 4
MAX_TRACED_CLIENTS = 8
MAX_EXPERIMENTS = 40


def write_run_html(run: ReportedRun) -> None:
    folder, summary, attempts, info = run.folder, run.summary, run.attempts, run.folder.info
    tables = [views.timeouts_table, views.cells_table, views.clients_table, views.leaks_table]
    tables += [views.gates_table, views.cost_table]
    sections = [
        capacity(summary),
        slot_time.timelines(run),
        freezes.freezes(run),
        slot_time.shares(run),
        prompt_cache(run),
        sweeps.sweeps(run),
        latency.streaming(run),
        latency.distributions(run),
        latency.abandonment(run),
        _samples(run),
        Section("Figures", tables=[view(summary) for view in tables]),
        run_facts.scenario(info),
        run_facts.server(info, attempts),
        run_facts.health(summary.cells, attempts),
    ]
    subtitle = f"{views.subtitle(summary)}, {utc_time(info.started_at)}"
    question = info.scenario.get("description", "")
    page = Page(summary.name, subtitle, sections, summary.findings, question, summary.simulated)
    write_text(folder.path / FILE, render(page))


def _samples(run: ReportedRun) -> Section:
    def charts(cell: CellSummary) -> Iterator[Chart]:
        records = run.attempts_of(cell)[0].records
        traced = records.requests.filter(pl.col("traced") & pl.col("stream") & (pl.col("frames") > 0))
        best = traced.sort(pl.col("outcome") != "completed", "due_at").unique("client", keep="first")
        seeds = dict(best.select("client", "seed").iter_rows())
        for name in [name for name in cell.clients if name in seeds][:MAX_TRACED_CLIENTS]:
            try:
                marks = traces.read_trace(run.folder.trace_path(cell.cell, records.attempt.attempt, seeds[name]))
            except BadInput:  # a folder is often passed on without its traces
                continue
            diagnosis = cell.clients[name].diagnosis
            heading = f"{name}: {title(cell.clients[name])}" if diagnosis and diagnosis.cause != "unknown" else name
            yield traces.trace_chart(heading, marks, run.pens[name])

    cells = [cell for cell in run.ranked if run.attempts_of(cell)[0].records.requests["traced"].any()]
    per_client = run.folder.info.scenario.get("traces")
    return Section(
        "Sample streams",
        traces.LEAD,
        run.panels(charts, cells[:MAX_TRACED_CELLS]),
        note=f"One request is drawn for each of up to {MAX_TRACED_CLIENTS} streaming clients. traces/ has up to "
        f"{per_client} for each client and cell, and the command slothound report FILE.csv draws any of them. "
        + left_out(cells, MAX_TRACED_CELLS, in_json=False),
    )


def write_audit_html(
    folder: RunFolder,
    subtitle: str,
    findings: Sequence[Finding],
    tables: Sequence[Table],
    attempts: Sequence[AttemptAnalysis] | None = None,
) -> None:
    """A finding's `cells` are its experiments. The timelines of those that failed or leaked lie open."""
    info = folder.info
    analysed = analyse_all(folder.records()) if attempts is None else list(attempts)
    drawn = [each for each in final_attempts(analysed) if timeline.has_timeline(each)][:MAX_EXPERIMENTS]
    pens = client_pens(name for each in drawn for name in each.scenario.clients)
    failed = {cell for finding in findings if finding.tone == "bad" for cell in finding.cells}
    failed |= {each.attempt.cell for each in drawn if each.snapshot.account.verdict == "leak"}
    opened = failed or {each.attempt.cell for each in drawn[:1]}
    panels = [
        Panel(
            f"Experiment {each.attempt.cell}: {each.attempt.settings.get('experiment', '')}",
            [timeline.timeline(each, pens)],
            folded=each.attempt.cell not in opened,
            flag="leak" * (each.snapshot.account.verdict == "leak") if each.attempt.valid else "invalid",
        )
        for each in drawn
    ]
    sections = [
        Section("Slot timeline", timeline.LEAD, sorted(panels, key=lambda panel: panel.folded)),
        Section("Evidence", tables=tables),
        run_facts.server(info),
        run_facts.health([], analysed),
    ]
    question = "In which ways does this server lose capacity?"
    page = Page("Audit", f"{subtitle}, {utc_time(info.started_at)}", sections, findings, question, info.simulated)
    write_text(folder.path / FILE, render(page))
