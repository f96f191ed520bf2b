"""Keeps secrets out of every record and message, and decides which certificates are trusted."""
