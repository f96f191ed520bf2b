"""The Locust master: workers, cells, search and resume."""
