"""A watch: it records a server that others use, in periods, for months, and sends it no load."""
