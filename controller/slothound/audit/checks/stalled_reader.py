"""A client stops reading, and stays connected."""

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.slow_readers import check_slow_reader
from slothound.audit.model import Conclusion

QUESTION = "Does the slot of a reader that stopped come free once its answer is generated?"


def check(audit: AuditContext) -> Conclusion:
    return check_slow_reader(audit, "stalled")
