"""Runs a capacity search: the speed of the idle server, and then steps that end once their gates are settled."""
