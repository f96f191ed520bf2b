"""Controlled experiments on a server, and how each is read."""
