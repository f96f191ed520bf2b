"""A watch as summaries: of each period, and of them all. Nothing here imports polars or numpy."""
