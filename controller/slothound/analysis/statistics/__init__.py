"""Intervals, percentiles, and differences beyond the noise."""
