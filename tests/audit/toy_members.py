"""`slothound`, with one more kind of evidence and one more check. The first argument is the simulator's log."""

import locust  # noqa: F401  # isort: skip  # it must load before requests

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from slothound.audit import checks, evidence
from slothound.audit.experiments.context import asks
from slothound.audit.experiments.evidence_interface import Evidence, SlotOutcome
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.model import Conclusion
from slothound.cli import main

LOG = Path(sys.argv.pop(1))


def released_at(request):
    rows = map(json.loads, LOG.read_text().splitlines())
    return next((row["released_at"] for row in rows if (row["event"], row["seed"]) == ("ended", request.seed)), None)


def outcome(request, by_at):
    free_at = released_at(request)
    if free_at and free_at < by_at:
        return SlotOutcome(free_at, "was released, says the log", {})
    return SlotOutcome(None, "ran on, says the log", {})


@dataclass
class LogEvidence(Evidence):
    audit: object
    source, label, per_request = "log", "server log", True

    def is_available(self, result, stream):
        return released_at(stream) is not None

    def read_hang_up(self, hang_up):
        return outcome(hang_up.requests[0], hang_up.due_at + 2)

    def read_slow_reader(self, result, reader, due_s):
        return outcome(reader, reader.sent_at + due_s)


@asks("How many tokens come?")
def count_tokens(audit):
    request = audit.run(Experiment("seven", {"probe": one_request("fast", 7)})).expect("probe", "completed")[0]
    return Conclusion("info", f"it made {request.output_tokens} tokens")


evidence.EVIDENCE_KINDS = (LogEvidence, *evidence.EVIDENCE_KINDS)
checks.CHECKS["token-count"] = count_tokens
main()
