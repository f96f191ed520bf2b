"""`slothound compare`: the differences between two runs, worked out afresh from their raw records."""

from pathlib import Path

from slothound.errors import BadInput


def compare(base: Path, new: Path, tolerance: float, out: Path | None) -> int:
    """`tolerance` is a share, and `out` a folder for the comparison's files."""
    from rich.console import Console

    from slothound.analysis.comparison import compare_runs
    from slothound.analysis.summary import analyse, summarize
    from slothound.report.comparison import print_comparison, write_comparison
    from slothound.results.folder import RunFolder

    if not 0 <= tolerance <= 1:
        raise BadInput(f"--tolerance is a share from 0% to 100%, such as 5% or 0.05, and not {tolerance:g}.")
    folders = RunFolder(base), RunFolder(new)
    if out:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"--out {out} cannot be used as a folder: {error.strerror}.") from error
    before, after = (summarize(folder.info, [analyse(each) for each in folder.records()]) for folder in folders)
    comparison = compare_runs(before, after, tolerance, (folders[0].info.scenario, folders[1].info.scenario))
    print_comparison(comparison, Console())
    if out:
        write_comparison(comparison, out)
    return comparison.exit_code
