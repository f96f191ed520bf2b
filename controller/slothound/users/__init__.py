"""The Locust user classes."""

import locust  # noqa: F401  # it patches the standard library, which must come before requests and ssl are imported

from slothound.users.kinds import AbandoningReader, BufferedCaller, FastReader, LazyReader, LlmUser, StalledReader
from slothound.users.stream import Stream

__all__ = ["AbandoningReader", "BufferedCaller", "FastReader", "LazyReader", "LlmUser", "StalledReader", "Stream"]
