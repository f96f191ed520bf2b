"""The prompts of a watched server: freezes, lost caches and the trace. `fold.PrefillFold` is the way in."""
