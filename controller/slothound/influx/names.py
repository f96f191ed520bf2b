"""What the controller and the sending process both know: a run's name, its link in Grafana, and their messages."""

import os
import re
import shlex
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from slothound.formatting import settings_text
from slothound.influx.database import base_url
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, RunInfo

GRAFANA = "SLOTHOUND_GRAFANA_URL"
DASHBOARD_UID, WATCH_DASHBOARD_UID = "slothound-leaks", "slothound-watch"
MARGIN_S = 5
END = "end"


class FollowerStatus(NamedTuple):
    whole: int = 0  # the attempts, from the first on, of which InfluxDB has everything
    error: str | None = None


def publish_command(folder: Path, url: str) -> str:
    return shlex.join(["slothound", "publish", str(folder), "--influx", url])


def run_name(info: RunInfo) -> str:
    """It sorts by time (UTC), needs no quoting anywhere, and says `simulated` wherever it is shown."""
    began = time.strftime("%Y%m%d-%H%M%S", time.gmtime(info.started_at))
    name = f"{began}-{'simulated-' * info.simulated}{info.name[:40]}-{info.id[:6]}"
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)


def attempt_tags(info: RunInfo, attempt: Attempt) -> dict[str, str]:
    """`simulated` and `settings` follow from the others, so they add no series."""
    return {
        "run": run_name(info),
        "simulated": str(info.simulated).lower(),
        "cell": str(attempt.cell),
        "settings": settings_text(attempt.settings) or "base",
        "attempt": str(attempt.attempt),
    }


def grafana_url(influx_url: str) -> str:
    """By default, where docker-compose.yml puts it: beside InfluxDB."""
    if given := os.environ.get(GRAFANA, "").strip():
        return base_url(given, GRAFANA)
    host = urlsplit(influx_url).hostname or ""
    return f"http://[{host}]:3000" if ":" in host else f"http://{host}:3000"


def span_ms(attempt: Attempt) -> tuple[int, int]:
    """With a margin. An attempt with no end yet has its planned one."""
    end_at = attempt.stopped_at or attempt.window_end_at or attempt.window_start_at
    return int((attempt.started_at - MARGIN_S) * 1000), int((end_at + MARGIN_S) * 1000)


def dashboard_link(grafana: str, folder: RunFolder, *, live: bool = False) -> str:
    attempts, from_ms = folder.attempts(), int((folder.info.started_at - MARGIN_S) * 1000)
    query: dict[str, object] = {"var-run": run_name(folder.info), "from": from_ms}
    if live or not attempts:
        query |= {"to": "now", "refresh": "5s"}
    else:
        query["to"] = span_ms(attempts[-1])[1]
    return f"{grafana}/d/{DASHBOARD_UID}?{urlencode(query)}"


def watch_link(grafana: str, info: RunInfo, span: tuple[float, float] | None = None) -> str:
    """Without a span, it follows the last week."""
    query: dict[str, object] = {"var-watch": run_name(info), "from": "now-7d", "to": "now"}
    if span:
        query |= {"from": int((span[0] - MARGIN_S) * 1000), "to": int((span[1] + MARGIN_S) * 1000)}
    return f"{grafana}/d/{WATCH_DASHBOARD_UID}?{urlencode(query)}"
