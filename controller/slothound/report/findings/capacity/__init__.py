"""The answer of a capacity search, in sentences: the load, the target that breaks first, the cause, and what to do."""
