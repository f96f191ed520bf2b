"""The capacity search as pure functions: what to measure next, and what its steps show."""
