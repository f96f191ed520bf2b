"""Runs a sweep: its cells in order, each attempt, and the workers."""
