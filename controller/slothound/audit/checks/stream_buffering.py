"""Reads the calibration's stream, by the same counts with which a run diagnoses a proxy."""

from slothound.analysis.requests.time_split import MIN_FRAMES
from slothound.audit import remedies
from slothound.audit.experiments.calibration import STREAM_S, one_stream
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.model import Conclusion, Unknown
from slothound.formatting import plural, seconds

_SHORTEST_S = 0.25


@asks("Do tokens reach the client as they are made?")
def stream_buffering(audit: AuditContext) -> Conclusion:
    _, stream = one_stream(audit, audit.sizing.tokens_for(STREAM_S))
    figures = {
        "frames": stream.frames,
        "reads": stream.token_reads,
        "ttft_s": stream.ttft_s,
        "total_s": stream.total_s,
        "gap_max_s": stream.gap_max_s,
    }
    evidence = (
        f"{plural(stream.frames, 'frame')} came in {plural(stream.token_reads, 'read')}"
        f"{', compressed' * stream.compressed}, the first after {seconds(stream.ttft_s)} of {seconds(stream.total_s)}"
    )
    whole = stream.frames * MIN_FRAMES <= (stream.output_tokens or 0)  # the frames themselves hold many tokens
    if whole:
        evidence += f". They held {stream.output_tokens:,} tokens"
    if audit.sizing.bursts or (whole and (stream.total_s or 0) > stream.frames * _SHORTEST_S):
        remedy = remedies.NO_COMPRESSION if stream.compressed else remedies.NO_BUFFERING
        return Conclusion("fail", evidence, figures, (remedy,))
    if stream.frames < MIN_FRAMES or (stream.total_s or 0) < _SHORTEST_S:
        raise Unknown(
            f"the stream was too short to show a pattern: {evidence}",
            "Audit it with a model that writes for a second or more",
        )
    return Conclusion("pass", evidence, figures)
