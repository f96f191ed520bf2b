"""Detects, launches and polls a server. What differs from one kind to the next is in adapters/."""
