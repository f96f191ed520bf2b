"""Follows the log of a watched server. `follower.LogFollower` is the way in."""
