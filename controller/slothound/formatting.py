"""Numbers and settings as people read them. Every report uses these, so a figure looks the same everywhere."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime

from slothound.figure_table import figure_spec
from slothound.security.header_values import hidden
from slothound.text import one_line

MISSING = "–"
Format = Callable[[float | None], str]


def number(value: float | None) -> str:
    """Three significant digits, but never fewer than the whole part has."""
    if value is None:
        return MISSING
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 0.001 else f"{value:.1g}"


def count(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.0f}"


def seconds(value: float | None) -> str:
    if value is None:
        return MISSING
    if value == 0 or abs(value) >= 0.9995:
        return f"{number(value)} s"
    return f"{value * 1000:.0f} ms" if abs(value) >= 0.01 else f"{value * 1000:.2g} ms"


def long_seconds(time_s: float) -> str:
    if time_s < 120:
        return f"{time_s:.3g} s"
    return f"{round(time_s / 60, 1):g} min" if time_s < 7200 else f"{time_s / 3600:,.1f} h"


def rough_time(time_s: float) -> str:
    """An estimate, rounded up."""
    return f"{10 * math.ceil(time_s / 10)} s" if time_s <= 50 else f"{math.ceil(time_s / 60):,} min"


def percent(share: float | None) -> str:
    """Something is never rounded to nothing, nor nearly all to all."""
    if share is None:
        return MISSING
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    fine = 0 < abs(share) < 0.0995 or 0.99 < share < 1
    return f"{share:z.1%}".replace(".0%", "%") if fine else f"{share:z.0%}"


def signed_percent(share: float | None) -> str:
    if share is None:
        return MISSING
    if -1 < share <= -0.995:  # a fall is never rounded to all
        return f"{max(share, -0.999):+.1%}"
    return f"{share:+z,.{1 if abs(share) < 0.0995 else 0}%}"


def size(size_bytes: float | None) -> str:
    if size_bytes is None:
        return MISSING
    power = min(4, int(math.log10(max(size_bytes, 1)) // 3))
    return f"{number(size_bytes / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def utc_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M UTC")


def between(bounds: tuple[float | None, float | None] | None, show: Format = number) -> str:
    low, high = bounds or (None, None)
    if low is None:
        return MISSING if high is None else f"at most {show(high)}"
    return f"at least {show(low)}" if high is None else f"{show(low)} to {show(high)}"


def plural(n: float, noun: str) -> str:
    return f"{count(n)} {noun}{'' if n == 1 else 's'}"


def listing(items: Iterable[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def format_for(path: str) -> Format:
    """How the figure at a dotted path is shown."""
    spec = figure_spec(path)
    return percent if spec.is_share else seconds if spec.unit == "seconds" else size if spec.unit == "bytes" else number


def format_by_suffix(name: str) -> Format:
    """For a number that is not in the figure table, and whose name carries its unit."""
    if name.endswith("_s") and not name.endswith("_per_s"):
        return seconds
    return percent if name.endswith("_share") else size if name.endswith("_bytes") else number


def figure_text(path: str, value: float | None) -> str:
    unit = figure_spec(path).unit
    return format_for(path)(value) + f" {unit}" * (value is not None and unit in ("tokens/s", "requests/s"))


_TIME_KEYS = ("timeout", "duration", "warmup", "drain", "grace", "think_time", "retrieval", "pause", "after", "stall")


def setting_name(key: str) -> str:
    return one_line(key.removeprefix("clients."), 80)


def setting_value(key: str, value: object) -> str:
    value = hidden({key: value})[key]
    *parents, name = key.split(".")
    limit = name == "cap" or parents[-1:] in (["timeouts"], ["patience"], ["targets"])
    timed = limit or name in _TIME_KEYS
    if value is None and limit:
        return "off"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,.10g}{' s' if timed else ''}"
    if key == "server" and isinstance(value, dict) and value.get("command"):
        key, value = "server.command", value["command"]
    if key == "server.binary" and isinstance(value, str) and len(value) > 32:  # two paths differ towards their ends
        return "…" + one_line(value[-31:])
    if key == "server.command" and isinstance(value, list | None):
        return one_line(" ".join(word.rpartition("/")[2] for word in value or ["llama-server"] if "=" not in word), 32)
    return one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 60)


def load_text(key: str, value: float) -> str:
    """A value of a searched key."""
    if key.endswith("users"):
        return plural(value, "user")
    if key.endswith("arrivals.rate"):
        return f"{value:g} requests/s"
    return f"{setting_name(key)}: {setting_value(key, value)}"


def load_range(key: str, passes: float | None, fails: float | None) -> str:
    """Where a capacity lies, given a value that meets the gates and one that breaks them. Empty with neither."""
    if passes is not None and fails is not None and key.endswith("users"):
        return f"{count(passes)} to " * (fails - passes > 1) + load_text(key, fails - 1)
    sides = (("at least", passes), ("under", fails))
    return " and ".join(f"{side} {load_text(key, value)}" for side, value in sides if value is not None)


def settings_text(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{setting_name(key)}: {setting_value(key, value)}" for key, value in settings.items())


def cell_name(cell: int, settings: Mapping[str, object]) -> str:
    return f"cell {cell} ({settings_text(settings)})" if settings else f"cell {cell}"


def sentence(clause: str) -> str:
    """Ends a clause with one full stop."""
    return clause.rstrip(". ") + "."


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def cells_text(numbers: Sequence[int]) -> str:
    if len(numbers) > 6:
        return f"{len(numbers)} cells"
    return f"cell{'s' if len(numbers) > 1 else ''} {listing(numbers)}"


def with_others(settings: Mapping[str, object]) -> str:
    """A phrase that names the other swept settings, if there are any."""
    return f" (with {settings_text(settings)})" if settings else ""
