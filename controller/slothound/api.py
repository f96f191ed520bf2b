"""`slothound.load_run`: a run folder as a summary and data frames, for a notebook."""

import json
from collections.abc import Callable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from slothound.analysis.attempt import analyse_all
from slothound.analysis.summary import summarize
from slothound.analysis.watched.folder import FolderPeriods
from slothound.records.integrity.damage import intact_folder
from slothound.records.reader import AttemptRecords, RunFolder
from slothound.records.tables import FILES, TableReader, schema_of
from slothound.records.trace_file import TRACE, TracedRequest
from slothound.records.types import Request, Row, SlotSample
from slothound.records.watch_folder import WatchFolder
from slothound.report.findings.registry import worded
from slothound.report.tuning.rebuild import worded_tuning
from slothound.report.watched.outputs import summary_json, worded_summary

_ATTEMPT = ["cell", "attempt"]
_TRACE_COLUMNS: dict[str, Any] = dict(list(TracedRequest.__annotations__.items())[1:]) | {"lengths_from": str}
_EPISODE_COLUMNS: dict[str, Any] = {"cell": int, "kind": str, "start_at": float, "end_at": float, "cost_s": float}
_EPISODE_COLUMNS |= {"client": str, "requests": int, "tokens": int}


class LoadedRun:
    """The frames hold the valid attempts. Each row has its `repeat`, and a column for each swept key."""

    def __init__(self, folder: RunFolder) -> None:
        self._info, self._records = folder.info, folder.records()

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `slothound report` would write to summary.json."""
        info, attempts = self._info, analyse_all(self._records)
        found = worded_tuning(info, attempts)[1] if info.command == "tune" else worded(summarize(info, attempts), info)
        summary: dict[str, Any] = json.loads(msgspec.json.encode(found))
        return summary

    @cached_property
    def requests(self) -> pl.DataFrame:
        return self._valid_rows(Request, lambda records: records.requests)

    @cached_property
    def slots(self) -> pl.DataFrame:
        """`client` is whose request a busy slot showed."""
        ours = self.requests.filter("attributable").select(*_ATTEMPT, "seed", "client", busy=True)
        samples = self._valid_rows(SlotSample, lambda records: records.slots)
        return samples.join(ours, on=[*_ATTEMPT, "seed", "busy"], how="left", maintain_order="left")

    def _valid_rows(self, kind: type[Row], rows_of: Callable[[AttemptRecords], pl.DataFrame]) -> pl.DataFrame:
        valid = (rows_of(records) for records in self._records if records.attempt.valid)
        rows = pl.concat([pl.DataFrame(schema=schema_of(kind)), *valid])
        return rows.join(self._settings, on=_ATTEMPT, maintain_order="left")

    @cached_property
    def _settings(self) -> pl.DataFrame:
        attempts = [records.attempt for records in self._records]
        numbers = [(attempt.cell, attempt.attempt, attempt.repeat) for attempt in attempts]
        frame = pl.DataFrame(numbers, dict.fromkeys([*_ATTEMPT, "repeat"], pl.Int64), orient="row")
        return frame.with_columns(
            _column(key, [attempt.settings.get(key) for attempt in attempts])
            for key in dict.fromkeys(key for attempt in attempts for key in attempt.settings)
        )


class LoadedWatch(LoadedRun):
    """Its cells are periods. `slots` has those whose raw samples are still kept, and `requests` is its trace."""

    def __init__(self, folder: WatchFolder) -> None:
        self._folder, self._periods = folder, FolderPeriods(folder)

    @cached_property
    def summary(self) -> dict[str, Any]:
        pieces = summary_json(worded_summary(self._folder, self._periods), self._periods)
        summary: dict[str, Any] = json.loads("".join(pieces))
        return summary

    @cached_property
    def requests(self) -> pl.DataFrame:
        path, schema = self._folder.path / TRACE, {"at": pl.Datetime("ms", "UTC")} | _TRACE_COLUMNS
        whole_lines = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        return pl.read_csv(whole_lines, schema_overrides=schema) if whole_lines else pl.DataFrame(schema=schema)

    @cached_property
    def slots(self) -> pl.DataFrame:
        paths = (self._folder.raw_path(cell) / FILES[SlotSample] for cell in self._folder.raw_cells())
        frames = (TableReader(path).read() for path in paths if path.exists())
        return pl.concat([pl.DataFrame(schema=schema_of(SlotSample)), *frames])

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """Those that the periods' summaries list. One that outlasted a period has a row in each."""
        rows = [
            (period.cell, one.kind, one.start_at, one.end_at, one.cost_s.estimate, one.client, one.requests, one.tokens)
            for period in self._periods
            for one in period.episodes
        ]
        return pl.DataFrame(rows, _EPISODE_COLUMNS, orient="row")


def _column(key: str, values: list[Any]) -> pl.Series:
    """Values of several types, and lists and maps, become text."""
    types = {type(value) for value in values if value is not None}
    if not (types <= {int, float} or types == {bool}):
        values = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pl.Series(key, values, pl.Float64 if types in ({float}, {int, float}) else None)


def load_run(folder: str | PathLike[str]) -> LoadedRun:
    """It writes nothing. A folder that is not a run's, or is damaged, raises `slothound.errors.BadInput`."""
    path = Path(folder).expanduser()
    return LoadedWatch(WatchFolder(path)) if RunFolder(path).info.command == "watch" else LoadedRun(intact_folder(path))
