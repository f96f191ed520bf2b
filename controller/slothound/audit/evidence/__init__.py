"""Evidence says whether a request still occupies the server. The interface is in experiments/evidence_interface.py."""

from slothound.audit.evidence.canary import CanaryEvidence
from slothound.audit.evidence.gauge import GaugeEvidence
from slothound.audit.evidence.pace import PaceEvidence, SocketsEvidence
from slothound.audit.evidence.slots import SlotsEvidence

# An audit uses the first that is available. The canary always is, so pace steps in only where it cannot fill a server.
EVIDENCE_KINDS = (SlotsEvidence, GaugeEvidence, SocketsEvidence, PaceEvidence, CanaryEvidence)
