"""`slothound compare`: the differences between two runs, worked out afresh from their raw records."""

from pathlib import Path

from slothound.errors import BadInput


def compare(base: Path, new: Path, tolerance: float, out: Path | None) -> int:
    """`tolerance` is a share, and `out` a folder for the comparison's files."""
    from rich.console import Console

    from slothound.analysis.sweeps.comparison import compare_runs
    from slothound.records.integrity.damage import intact_folder
    from slothound.report.comparison import print_comparison, write_comparison
    from slothound.report.findings.comparison_wording import worded_comparison
    from slothound.report.html.reported_run import ReportedRun

    if not 0 <= tolerance <= 1:
        raise BadInput(f"--tolerance is a share from 0% to 100%, such as 5% or 0.05, and not {tolerance:g}.")
    folders = intact_folder(base), intact_folder(new)
    if out:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"--out {out} cannot be used as a folder: {error.strerror}.") from error
    before, after = map(ReportedRun.read, folders)
    scenarios = before.folder.info.scenario, after.folder.info.scenario
    names = base.resolve().name, new.resolve().name
    names = names if names[0] != names[1] else (str(base), str(new))
    comparison = worded_comparison(compare_runs(before.summary, after.summary, tolerance), scenarios, names)
    if out:
        write_comparison(comparison, out, (before, after))
    print_comparison(comparison, Console())
    return comparison.exit_code
