"""A stand-in server with a known ground truth, in its own process."""
