"""Keeps secrets out of every record and message, and other machines and web sites away from what slothound serves."""
