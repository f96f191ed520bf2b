"""Locust's web UI and command line, in front of the controller. Each start is one cell, with its own run folder."""

import locust  # noqa: F401  # it patches the standard library, which must come before requests and ssl are imported
