"""Who froze whom, from the clients' own times. `blame.find_freezes` is the way in."""

NOTICEABLE_TOTAL_S = 1  # less is the edge of a prefill that a stream happened to touch
TINY_PROMPT = 128  # tokens; its prefill is no cause of a freeze, and a smaller batch would not cure it
