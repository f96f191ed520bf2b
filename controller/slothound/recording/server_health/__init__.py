"""Tells a server that is down, restarted or hung from one that is only slow."""
