"""One stream is read until something cuts it, or the audit has waited long enough. It informs, and never fails."""

from slothound.audit.experiments.calibration import THOROUGH_CAP_S, long_stream
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.result import closed_at, elapsed_s, natural_tokens, sent_at, tokens_made
from slothound.audit.model import Conclusion, InvalidExperiment
from slothound.formatting import plural, seconds


@asks("Does anything cap a stream's duration?")
def duration_cap(audit: AuditContext) -> Conclusion:
    stream = long_stream(audit)
    lasted_s, tokens = elapsed_s(stream), tokens_made(stream)
    if stream.outcome == "server_error" and not stream.frames and lasted_s < audit.sizing.startup_s():
        raise InvalidExperiment(f"the server refused the request ({stream.error})")
    silent_s = closed_at(stream) - (stream.last_token_at or sent_at(stream))
    if stream.outcome == "abandoned" and not audit.sizing.bursts and silent_s > lasted_s / 2:
        raise InvalidExperiment(f"the stream stayed open, but had no token in its last {seconds(silent_s)}")
    cut = stream.outcome in ("truncated", "server_error")
    if cut:
        evidence = f"A stream was cut after {seconds(lasted_s)} and {plural(tokens, 'token')}: {stream.error}"
    elif stream.outcome == "abandoned":
        more = "" if audit.options.thorough else f". --thorough waits {THOROUGH_CAP_S} s"
        evidence = f"No cap within {seconds(lasted_s)}{more}"
    else:
        end = "the length that was asked for"
        if natural_tokens(stream):
            reason = stream.finish_reason
            end = "where the model stopped" if reason in (None, "stop", "eos") else f"with finish_reason {reason}"
        elif stream.tokens_counted_by == "server" and tokens < stream.asked_tokens:
            end = f"the server's own limit, of {stream.asked_tokens:,} asked for"
        evidence = f"No cap within {seconds(lasted_s)}. The stream then ended at {plural(tokens, 'token')}, {end}"
    return Conclusion("info", evidence, {"cap_s": lasted_s if cut else None, "watched_s": lasted_s})
