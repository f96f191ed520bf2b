"""The Locust user classes."""

import sys

import locust  # noqa: F401  # it patches the standard library, which must come before requests and ssl are imported

from slothound.clients.kinds import AbandoningReader, BufferedCaller, FastReader, LazyReader, LlmUser, StalledReader
from slothound.clients.stream import Stream

__all__ = ["AbandoningReader", "BufferedCaller", "FastReader", "LazyReader", "LlmUser", "StalledReader", "Stream"]

# Under Locust's own command line, importing these classes is all that a locustfile
# does, and they need the controller around them.
if "locust.main" in sys.modules:
    from slothound.cli.ui import extend_locust

    extend_locust()
