"""What `slothound tune` found, derived from its run folder."""
