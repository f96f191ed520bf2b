"""Sends a run folder to InfluxDB, as it grows or afterwards. docs/dashboards.md lists the points."""
