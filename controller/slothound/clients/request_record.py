"""Turns a stream's marks into the figures of its record, once, when the request is over."""

from typing import Any

import numpy as np

from slothound.clients.stream import Stream
from slothound.protocol.response import ResponseState
from slothound.records.long_gaps import gap_fields
from slothound.records.tables import as_text
from slothound.security.secrets import redacted
from slothound.text import one_line

_SHORTEST_GAP_S = 1e-5
_BIN_WIDTH = float(np.log(1.01))
_BINS = 2400  # up to a day


class GapHistogram:
    """Bin 0 holds frames that came in one read."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, gaps: np.ndarray) -> None:
        bins = np.rint(np.log(np.maximum(gaps, _SHORTEST_GAP_S) / _SHORTEST_GAP_S) / _BIN_WIDTH).astype(np.int64)
        self._counts += np.bincount(np.minimum(bins, _BINS - 1), minlength=_BINS)

    def take(self) -> list[tuple[float, int]]:
        bins = np.flatnonzero(self._counts)
        gaps = np.where(bins, _SHORTEST_GAP_S * np.exp(bins * _BIN_WIDTH), 0).round(7)
        taken = list(zip(gaps.tolist(), self._counts[bins].tolist(), strict=True))
        self._counts[:] = 0
        return taken


def outside_text(text: str | None) -> str | None:
    return as_text(one_line(redacted(text))) if text else None


def _since(at: float | None, origin: float) -> float | None:
    return None if at is None else round(at - origin, 6)


def progress(response: ResponseState, zero_at: float) -> dict[str, Any]:
    """What the ledger needs of a request in flight. `zero_at` is the monotonic time of Unix time 0."""
    times, pressure = response.token_times, response.backpressure
    return {
        "sent_at": _since(response.sent_at, zero_at),
        "answered_at": _since(response.answered_at, zero_at),
        "first_token_at": _since(times[0], zero_at) if times else None,
        "last_token_at": _since(times[-1], zero_at) if times else None,
        "frames": len(times),
        "usual_gap_s": 0.0,  # None would mean that gaps were not recorded
        "status": response.status,
        "paused_at": _since(response.paused_at, zero_at),
        "paused_frames": response.paused_frames,
        "resumed_at": _since(response.resumed_at, zero_at),
        "unread_peak_bytes": pressure and pressure.peak_bytes,
        "backpressure": pressure and pressure.pressed,
    }


def final(
    stream: Stream, zero_at: float, origin: float, stall_s: float, histogram: GapHistogram | None
) -> dict[str, Any]:
    """Latencies run from `origin`."""
    response = stream.response
    ending, answer, times = response.ending, response.answer, response.token_times
    assert ending
    counted = answer.output_tokens is not None and ending.outcome == "completed"
    tokens = answer.output_tokens if counted else len(times) or None
    figures = progress(response, zero_at) | {
        "outcome": ending.outcome,
        "closed_at": _since(ending.at, zero_at),
        "total_s": _since(ending.at, origin),
        "first_shown_s": _since(stream.shown_at or (times[0] if times else None), origin),
        "output_tokens": tokens,
        "tokens_counted_by": "server" if counted else "frames" if times else None,
        "prompt_tokens": answer.prompt_tokens,
        "cached_tokens": answer.cached_tokens,
        "finish_reason": outside_text(answer.finish_reason),
        "reason": ending.reason,
        "error": outside_text(ending.error),
        "connect_s": _since(stream.connect_s, 0),
        "server_prefill_s": _since(answer.prefill_s, 0),
        "server_decode_s": _since(answer.decode_s, 0),
        "parse_wait_s": round(stream.parse_wait_s, 6),
        "render_s": round(stream.render_s, 6),
        "bytes_read": response.bytes_read,
        "held_peak_bytes": response.held_peak_bytes,
        "compressed": response.compressed,
        "traced": stream.probe is not None,
    }
    if times:
        figures["ttft_s"] = _since(times[0], origin)
        first_answer = min(answer.reasoning_frames, len(times) - 1)  # one frame may hold both
        figures["first_answer_s"] = _since(times[first_answer], origin) if answer.answering else None
        figures["token_reads"] = 1
    if tokens and len(times) > 1:
        marks = np.array(times)
        gaps = marks[1:] - marks[:-1]
        longest_s = float(gaps.max())
        figures["token_reads"] = 1 + int(np.count_nonzero(gaps))
        figures["gap_max_s"] = round(longest_s, 6)
        figures |= gap_fields(marks)
        if longest_s > stall_s:
            stalls = gaps[gaps > stall_s]
            figures |= {"stalls": len(stalls), "stalled_s": round(float(stalls.sum()), 6)}
        if longest_s and (later := _tokens_after_first_read(response, tokens, times.count(times[0]))):
            figures["tpot_s"] = round((times[-1] - times[0]) / later, 7)
        if histogram:
            histogram.add(gaps)
    return figures


def _tokens_after_first_read(response: ResponseState, tokens: int, first_frames: int) -> int:
    """Where frames hold several tokens, the first read's share of the tokens is taken to be its share of the text."""
    frames = len(response.token_times)
    if tokens <= frames:
        return round(tokens * (frames - first_frames) / frames)
    by_text = round(tokens * (1 - response.first_read_chars / response.answer.chars))
    return min(max(by_text, frames - first_frames), tokens - first_frames)
