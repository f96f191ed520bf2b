"""What slothound knows of each kind of server: how to detect it, poll it and launch it."""
