"""YAML to validated cells."""
