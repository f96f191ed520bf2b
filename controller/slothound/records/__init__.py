"""The record types and the run folder."""
