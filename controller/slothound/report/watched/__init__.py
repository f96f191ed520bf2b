"""A watch in words, tables and a page. Nothing here imports polars or numpy, since the watching process uses it."""
