"""The escapes of InfluxDB's line protocol, and one point as a line. lines.py writes whole columns, with polars."""

from collections.abc import Mapping

# The protocol has no way to write a backslash before a separator, so a look-alike stands for it.
IN_TAGS = {"\\": "\N{REVERSE SOLIDUS OPERATOR}", ",": r"\,", "=": r"\=", " ": r"\ ", "\n": r"\ "}
IN_STRINGS = {"\\": r"\\", '"': r"\"", "\n": " "}
_TAGS, _STRINGS = str.maketrans(IN_TAGS), str.maketrans(IN_STRINGS)
FieldValue = float | str | None


def line(measurement: str, tags: Mapping[str, str], fields: Mapping[str, FieldValue], at: float, apart: int) -> bytes:
    """Every number is a float, so no field changes its type. `apart` keeps points of one millisecond from merging."""
    series = "".join(f",{name}={value.translate(_TAGS) or 'none'}" for name, value in sorted(tags.items()))
    values = ",".join(
        f'{name}="{value.translate(_STRINGS)}"' if isinstance(value, str) else f"{name}={float(value)!r}"
        for name, value in fields.items()
        if value is not None
    )
    return f"{measurement}{series} {values} {int(at * 1000) * 1_000_000 + apart % 1_000_000}".encode()
