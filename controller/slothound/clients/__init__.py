"""What runs in a worker: the kinds of client, when they ask, and how they read."""

import locust  # noqa: F401  # it patches the standard library, which must come before requests and ssl are imported
