"""The worker processes, and each one's share of the load."""
