"""Joins polls to requests, accounts for every second of every slot, and decides the leak verdicts."""
