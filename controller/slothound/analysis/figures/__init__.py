"""A cell's figures, from the analyses of its attempts."""
