"""Sends a whole run folder."""

import time
from itertools import zip_longest
from pathlib import Path

from slothound.errors import BadInput
from slothound.formatting import plural
from slothound.influx.database import Database, Unreachable, joined
from slothound.influx.feed import Feed
from slothound.influx.names import dashboard_link, grafana_url, run_name
from slothound.influx.stream import publish_command
from slothound.records.integrity.damage import intact_folder
from slothound.records.reader import RunFolder
from slothound.records.writer import RunWriter

RETRIES_AFTER_S = (1, 4)


def publish(path: Path, url: str) -> str:
    """Returns what to tell the user."""
    folder, database = RunFolder(path), Database.at(url)
    grafana = grafana_url(database.url)
    try:
        RunWriter(path).close()
    except BadInput:  # its requests in flight would be sent as lost
        raise BadInput(f"A run is still writing to {path}. Publish it when it has ended.") from None
    attempts = intact_folder(path).attempts()
    for attempt, following in zip_longest(attempts, attempts[1:]):  # a value that cannot be read stops it here too
        folder.records([attempt], until=following)
    points = 0
    try:
        database.check(timeout_s=10)
        for lines in joined(Feed(folder).ended()):
            _write(database, lines)
            points += lines.count(b"\n") + 1
    except Unreachable as error:
        raise Unreachable(f"{error} When it is up, repeat: {publish_command(path, database.url)}") from None
    return (
        f"Sent {plural(points, 'point')} to {database.url} as run {run_name(folder.info)}\n"
        f"Dashboard: {dashboard_link(grafana, folder)}"
    )


def _write(database: Database, lines: bytes) -> None:
    """A busy InfluxDB turns a write away now and then."""
    for pause_s in RETRIES_AFTER_S:
        try:
            return database.write(lines)
        except Unreachable:
            time.sleep(pause_s)
    return database.write(lines)
