"""Writes records as they come, polls the server, and says whether the attempt is valid."""
