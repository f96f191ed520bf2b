"""What is measured and checked before any load."""
