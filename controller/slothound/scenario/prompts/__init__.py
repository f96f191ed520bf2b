"""Reads the user's own prompt files."""
