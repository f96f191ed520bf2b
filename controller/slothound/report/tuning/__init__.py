"""The result of `slothound tune` in words, tables and charts. All of it derives from a `Tuning`."""
