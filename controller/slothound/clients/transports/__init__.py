"""The ways to send a request and read its response."""
