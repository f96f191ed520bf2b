"""Starts a server or a proxy as a child process."""
