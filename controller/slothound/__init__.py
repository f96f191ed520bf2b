"""A load generator that shows which client held each generation slot, and whether anyone was still there."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """`load_run` needs polars, which no command should wait for before it needs it."""
    if name == "load_run":
        return import_module("slothound.api").load_run
    raise AttributeError(f"module 'slothound' has no attribute {name!r}")
