"""Launches and probes a server, and samples its slots."""
