"""`slothound publish`, and what `--influx` adds to the commands that measure."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from slothound.recording.observer import Observer


def publish(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    influx: Annotated[str, Option(metavar="URL", help="InfluxDB 1.8 or later.")],
) -> None:
    """Send a finished run to InfluxDB. Safe to repeat.

    SLOTHOUND_INFLUX_TOKEN holds the token. SLOTHOUND_INFLUX_BUCKET and SLOTHOUND_INFLUX_ORG default to slothound.
    """
    from slothound.influx.publish import publish

    print(publish(folder, influx))


def influx_observers(url: str | None) -> "list[Observer]":
    """What `--influx` adds to a run. It checks the token and the bucket, so it is called before the load."""
    if url is None:
        return []
    from slothound.influx.stream import InfluxStream
    from slothound.recording.observer import Observer

    class Streaming(InfluxStream, Observer):
        pass

    return [Streaming(url)]
