"""All that touches Locust's runners, and the web UI."""
