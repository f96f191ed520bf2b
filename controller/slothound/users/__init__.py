"""The Locust user classes."""
