"""`slothound tune`: a search over launch flags, in which each candidate is an ordinary cell."""
