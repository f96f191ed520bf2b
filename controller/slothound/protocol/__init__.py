"""Requests to bytes, and bytes to tokens, errors and usage. It has no socket and no clock."""
