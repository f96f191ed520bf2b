"""A load generator that shows which client held each generation slot, and whether anyone was still there."""

__version__ = "0.1.0"
