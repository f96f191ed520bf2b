"""The worker processes, and the controller's side of what is said to them."""
