"""`slothound report`: rebuilds the reports of a run, an audit or a watch, or charts one trace."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slothound.recording.recorder import Recorder
    from slothound.records.watch_folder import WatchFolder


def report(path: Path, recorder: "Recorder | None" = None) -> int:
    """The `recorder` that has just written the folder has analysed its attempts already."""
    from rich.console import Console

    from slothound.records.watch_folder import WatchFolder

    is_trace = path.suffix.lower() == ".csv" and not path.is_dir()
    if not is_trace and (watched := WatchFolder(path)).info.command == "watch":
        return report_watch(watched)

    from slothound.records.integrity.damage import intact_folder
    from slothound.report.html.traces import write_trace_html
    from slothound.report.outputs import write_reports
    from slothound.report.table import plain
    from slothound.report.terminal import print_summary

    console = Console()
    if is_trace:
        console.out(plain(f"The chart is in {write_trace_html(path)}"), highlight=False)
        return 0
    folder = intact_folder(path)
    if folder.info.command == "audit":
        from slothound.cli.audit import report_audit

        return report_audit(path)
    if folder.info.command == "tune":
        from slothound.report.tuning.rebuild import report_tuning

        return report_tuning(folder, recorder.analyses(folder.attempts()) if recorder else None)
    summary = write_reports(folder, recorder.analyses(folder.attempts()) if recorder else None)
    print_summary(summary, console)
    console.out(plain(f"The reports are in {path}; open report.html for the charts."), highlight=False)
    return summary.exit_code


def report_watch(folder: "WatchFolder") -> int:
    """It loads no polars, so the watching process can end with it."""
    from rich.console import Console

    from slothound.report.table import plain
    from slothound.report.watched.outputs import review

    console = Console()
    review(folder, console)
    console.out(plain(f"The reports are in {folder.path}; open report.html for the review."), highlight=False)
    return 0
