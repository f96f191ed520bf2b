"""How fast a server generates for one request alone. Every request here runs to its own end."""

from collections.abc import Callable
from time import monotonic

from slothound.errors import CannotMeasure
from slothound.protocol.dialects.openai_decoder import OpenAiAnswer
from slothound.protocol.errors import ProtocolError
from slothound.protocol.sse import SseFramer
from slothound.servers.control_client import NoAnswer, Reply

_FIRST_TOKENS = 8
_AIM_S, _ENOUGH_S = 1.0, 0.6
_MOST_GROWTH = 16


def measure_tokens_per_s(ask: Callable[[int], Reply], most_tokens: int) -> float:
    """`ask` requests so many tokens.

    What counts is the time beyond that of a one-token answer, which holds also where a proxy buffers the stream.
    """
    base_s = min(_timed(ask, 1)[1] for _ in range(2))  # the first may load the model
    asked = _FIRST_TOKENS
    while True:
        tokens, took_s = _timed(ask, asked)
        speed = max(tokens - 1, 1) / max(took_s - base_s, 1e-3)
        if took_s - base_s >= _ENOUGH_S or tokens < asked / 2 or asked >= most_tokens:
            return speed
        asked = min(max(round(speed * _AIM_S), 2 * asked), _MOST_GROWTH * asked, most_tokens)


def _timed(ask: Callable[[int], Reply], asked: int) -> tuple[int, float]:
    began_at = monotonic()
    try:
        reply = ask(asked)
        took_s = monotonic() - began_at
        if reply.status != 200:
            raise NoAnswer(reply.complaint)
        return _count(reply.body, asked), took_s
    except (NoAnswer, ProtocolError) as error:
        raise CannotMeasure(
            f"Could not measure the server's speed, which `lasting` needs: {error}. Try again, or give "
            "output_tokens as a number."
        ) from None


def _count(body: bytes, asked: int) -> int:
    answer, frames = OpenAiAnswer(), 0
    if body.lstrip().startswith(b"{"):
        answer.take_whole(body.decode("utf-8", "replace"))
    else:
        frames = sum(answer.take(event) for event in SseFramer().feed(body))
    return answer.output_tokens or (asked if answer.finish_reason == "length" else frames)
