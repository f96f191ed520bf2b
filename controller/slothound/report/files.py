"""Writes a report's files."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from slothound.errors import CannotMeasure


def json_text(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def write_text(path: Path, text: str | Iterable[str]) -> None:
    """A reader finds the old file or the new one, and never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.writelines([text] if isinstance(text, str) else text)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotMeasure(f"{path} cannot be written: {error.strerror}. The run's records are untouched.") from error
