"""The kinds of evidence, best first. An audit uses the first that is available on its server."""

from slothound.audit.evidence.canary import CanaryEvidence
from slothound.audit.evidence.gauge import GaugeEvidence
from slothound.audit.evidence.slots import SlotsEvidence

EVIDENCE_KINDS = (SlotsEvidence, GaugeEvidence, CanaryEvidence)
