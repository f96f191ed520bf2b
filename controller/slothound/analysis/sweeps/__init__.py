"""What several cells, or two runs, show together."""
