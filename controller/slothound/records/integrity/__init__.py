"""Refuses a run folder that is not as the run wrote it."""
