"""Who froze whom, from the clients' own times. `blame.find_freezes` is the way in."""
