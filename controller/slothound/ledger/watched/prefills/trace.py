"""A request that has ended, as a row of the trace."""

from slothound.ledger.long_batches import SHORTEST_BATCH_S
from slothound.ledger.watched.prefills.freezes import PREFILL_SPEEDUP
from slothound.ledger.watched.prefills.requests import PromptSize, WatchedRequest
from slothound.records.trace_file import TracedRequest
from slothound.scenario.prompts.held_prompts import TEXTS, HeldPrompts, written_parts
from slothound.scenario.units import MAX_TOKENS

_SHORT_PROMPT = 32  # stands for one whose prefill was too brief to be seen
_USUAL_TOKEN_S = 0.025


class TraceRows:
    """Of one server process."""

    def __init__(self) -> None:
        self._held, self._text = HeldPrompts(), 0
        self._token_s = _USUAL_TOKEN_S
        self._prompt_token_s: float | None = None

    def row(self, request: WatchedRequest, token_s: float | None, *, own_prefill: bool) -> TracedRequest:
        """`own_prefill` is false if it only waited for another's."""
        logged, size = request.logged, request.size
        if logged and (generated := logged.said.get("generated")) and generated.value > 1:
            token_s = token_s or generated.took_s / generated.value
        self._token_s = token_s or self._token_s
        if size and own_prefill and request.prefill_s > SHORTEST_BATCH_S and size.read > 4 * _SHORT_PROMPT:
            self._prompt_token_s = request.prefill_s / size.read
        output = request.output_tokens
        if output is None:
            output = round(((request.end_at or request.start_at) - request.start_at) / self._token_s)
        if logged and (held := logged.count("released")) and not logged.lengths():
            output = min(output, max(1, held - _SHORT_PROMPT))
            prompt = held - max(output, 1) + 1
            cached = max(0, prompt - size.read) if size else round(min(logged.similarity, 1) * prompt)
            size = PromptSize(prompt - cached, cached, "estimate")
        seen = own_prefill and request.polled is not None and request.polled.seen_reading
        size = size or self._estimate(request.prefill_s * seen)
        prompt, output, parts = min(max(size.tokens, 1), MAX_TOKENS), min(max(output, 1), MAX_TOKENS), ""
        if size.cached is not None:
            # Texts are numbered by the time, so that a later watch on this folder uses none of them again.
            self._text = max(self._text + 1, int(10 * request.start_at))
            kept_share, text = logged.kept_share if logged else None, self._text % TEXTS
            parts = written_parts(self._held.add(request.slot, prompt, size.cached, output, kept_share, text))
        return TracedRequest(request.arrived_at, prompt, output, size.source, request.start_error_s, parts)

    def _estimate(self, prefill_s: float) -> PromptSize:
        tokens = round(prefill_s / (self._prompt_token_s or self._token_s / PREFILL_SPEEDUP))
        return PromptSize(max(tokens, _SHORT_PROMPT), None, "estimate")
