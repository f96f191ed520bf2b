"""A client reads far more slowly than the server writes."""

from slothound.audit.lab import Lab
from slothound.audit.slow_readers import slow_reader
from slothound.audit.trial import Reading

QUESTION = "Does a slow reader's slot come free once its answer is generated?"


def check(lab: Lab) -> Reading:
    return slow_reader(lab, "lazy")
