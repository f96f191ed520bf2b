"""Bytes to SSE frames to tokens, errors and usage. No I/O."""
