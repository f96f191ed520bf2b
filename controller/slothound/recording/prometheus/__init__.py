"""A watch as Prometheus metrics."""
