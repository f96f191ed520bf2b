"""A client stops reading, and stays connected."""

from slothound.audit.lab import Lab
from slothound.audit.slow_readers import slow_reader
from slothound.audit.trial import Reading

QUESTION = "Does the slot of a reader that stopped come free once its answer is generated?"


def check(lab: Lab) -> Reading:
    return slow_reader(lab, "stalled")
