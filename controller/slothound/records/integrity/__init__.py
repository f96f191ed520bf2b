"""Refuses a run folder that is not as the run wrote it."""

Damage = tuple[str, str]  # a file's name, and what is wrong with it
