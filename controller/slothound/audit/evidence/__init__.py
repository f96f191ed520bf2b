"""Evidence says whether a request still occupies the server. The interface is in experiments/evidence_interface.py."""

from slothound.audit.evidence.canary import CanaryEvidence
from slothound.audit.evidence.gauge import GaugeEvidence
from slothound.audit.evidence.slots import SlotsEvidence

# Best first. An audit uses the first that is available on its server, and the canary always is.
EVIDENCE_KINDS = (SlotsEvidence, GaugeEvidence, CanaryEvidence)
