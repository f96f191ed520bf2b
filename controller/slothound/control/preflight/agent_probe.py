"""What a server makes of an agent's messages, learnt from real requests for one token.

Their counts hold for every API and behind any gateway, which those of a tokenizer's endpoint do not.
"""

from collections.abc import Callable
from functools import cache
from random import Random
from time import monotonic

from slothound.errors import CannotMeasure
from slothound.protocol.agent_messages import DESCRIPTION_TOKENS, AgentMessages
from slothound.protocol.dialects.base import Dialect, Tool, WireMessage
from slothound.protocol.errors import ProtocolError
from slothound.protocol.filler_words import OWN_WORDS, Words
from slothound.servers.control_client import NoAnswer, Reply

Send = Callable[[list[WireMessage], list[Tool]], Reply]
_REFUSALS = (400, 422, 500, 501)  # llama-server answers 500 where its template raises
_PROBE_TOKENS = 40
_FIRST_TIMED_TOKENS = 128
_CHARS_PER_TOKEN = 4


class ProbeRefused(Exception):
    """In the server's own words."""


class AgentProbe:
    def __init__(self, send: Send, dialect: Dialect, words: Words, write_on: bool) -> None:
        self._send, self._dialect, self._words, self._write_on = send, dialect, words, write_on
        self._counted = cache(self._count)
        self.tools_fault = cache(self._tools_fault)

    def _count(self, tools: int, native: bool, result_tokens: int | None) -> int:
        """The tokens of the shortest first prompt, or of that and one tool call."""
        messages, rng = AgentMessages(self._words, tools, native, self._write_on), Random(0)
        instructions = messages.instructions(OWN_WORDS, rng)
        prompt = [messages.system(instructions, rng), messages.task(OWN_WORDS, rng)]
        prompt += messages.tool_call(0, "So", result_tokens, rng) if result_tokens else []
        return self._ask(prompt, instructions.tools) or len(str((prompt, instructions.tools))) // _CHARS_PER_TOKEN

    def _ask(self, prompt: list[WireMessage], tools: list[Tool]) -> int | None:
        try:
            reply = self._send(prompt, tools)
            if reply.status != 200:
                raise (ProbeRefused if reply.status in _REFUSALS else NoAnswer)(reply.complaint)
            return self._dialect.read(reply.body)[0].prompt_tokens
        except ProtocolError as error:
            raise ProbeRefused(error) from None
        except NoAnswer as error:
            raise CannotMeasure(f"The server did not answer an agent's first request: {error}.") from None

    def _tools_fault(self) -> str | None:
        """Why tools cannot go in the API's own fields, if they cannot."""
        try:
            if self.tool_tokens(native=True) < DESCRIPTION_TOKENS:
                return "leaves tool definitions out of the prompt"
            return "leaves tool results out of the prompt" if self.call_tokens(native=True) < 0 else None
        except ProbeRefused as refusal:
            return f"refuses tools ({refusal})"

    def tool_tokens(self, native: bool) -> int:
        return self._counted(2, native, None) - self._counted(1, native, None)

    def opening_tokens(self, tools: int, native: bool) -> int:
        return self._counted(tools, native, None) - 2 * OWN_WORDS

    def call_tokens(self, native: bool) -> int:
        return self._counted(1, native, _PROBE_TOKENS) - self._counted(1, native, None) - _PROBE_TOKENS

    def prompt_tokens_per_s(self, lasting_s: float, most_tokens: int) -> float:
        """Of a prompt that takes at least half that long, since a longer one is read more slowly."""
        messages, tokens = AgentMessages(self._words, 0, False, self._write_on), min(_FIRST_TIMED_TOKENS, most_tokens)
        while True:
            began_at = monotonic()
            try:
                counted = self._ask([messages.task(tokens, Random())], []) or tokens
            except ProbeRefused as refusal:
                raise CannotMeasure(
                    f"Could not measure the server's speed, which `lasting` needs: {refusal}. Try again, or give "
                    "agent.system_tokens as a number."
                ) from None
            took_s = monotonic() - began_at
            if tokens >= most_tokens or (took_s >= lasting_s / 2 and tokens > _FIRST_TIMED_TOKENS):
                return counted / took_s
            tokens = min(max(min(round(0.6 * lasting_s * counted / took_s), 8 * tokens), 2 * tokens), most_tokens)
