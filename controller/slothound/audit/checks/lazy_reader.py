"""A client reads far more slowly than the server writes."""

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.slow_readers import check_slow_reader
from slothound.audit.model import Conclusion

QUESTION = "Does a slow reader's slot come free once its answer is generated?"


def check(audit: AuditContext) -> Conclusion:
    return check_slow_reader(audit, "lazy")
