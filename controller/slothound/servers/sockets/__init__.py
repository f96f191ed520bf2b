"""Reads the connections of a server on this machine, without root, and cheaply enough to do so at every poll."""
