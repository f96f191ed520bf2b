"""Keeps secrets out of every record and message, and strangers away from what slothound serves."""
