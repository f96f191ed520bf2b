"""The messages of an agent's session. Tools go in the API's own fields, or as text for a model that takes none."""

from random import Random
from typing import NamedTuple

import msgspec

from slothound.protocol.dialects.base import Tool, WireMessage
from slothound.protocol.filler_words import LEAD, OWN_WORDS, Words

DESCRIPTION_TOKENS = 40
_ACTIONS = ("read", "write", "edit", "list", "find", "run", "check", "delete")
_OBJECTS = ("file", "folder", "test", "page", "task", "branch", "note", "image")
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_ARGUMENTS = '{"path": "notes.txt"}'


def _tool_name(index: int) -> str:
    rest, action = divmod(index, len(_ACTIONS))
    plural, thing = divmod(rest, len(_OBJECTS))
    return f"{_ACTIONS[action]}_{_OBJECTS[thing]}{'s' * plural}"


class Instructions(NamedTuple):
    """All of a system prompt but its first line."""

    text: str
    tools: list[Tool]


class AgentMessages(NamedTuple):
    """Each count is of generated text. What the template and the fixed words add is measured before the load."""

    words: Words
    tools: int
    native_tools: bool
    write_on: bool

    def _text(self, tokens: int, rng: Random) -> str:
        return LEAD + self.words.text(tokens, rng)

    def instructions(self, tokens: int, rng: Random) -> Instructions:
        functions = [
            {"name": _tool_name(index), "description": self._text(DESCRIPTION_TOKENS, rng), "parameters": _PARAMETERS}
            for index in range(self.tools)
        ]
        text = self._text(tokens, rng)
        if self.native_tools:
            return Instructions(text, [{"type": "function", "function": each} for each in functions])
        return Instructions("\n".join([text, *(msgspec.json.encode(each).decode() for each in functions)]), [])

    def system(self, instructions: Instructions, first_line: Random) -> WireMessage:
        return {"role": "system", "content": f"{self._text(OWN_WORDS, first_line)}\n{instructions.text}"}

    def task(self, tokens: int, rng: Random) -> WireMessage:
        return {"role": "user", "content": LEAD + self.words.question(tokens, rng, long_answer=self.write_on)}

    def tool_call(self, number: int, answer: str, result_tokens: int, rng: Random) -> list[WireMessage]:
        """The model's answer with a call added, whatever it said, and the tool's result."""
        name, result = _tool_name(number % self.tools), self.task(result_tokens, rng)
        if not self.native_tools:
            return [{"role": "assistant", "content": f"{answer}\n{name}({_ARGUMENTS})"}, result]
        call_id = f"call{number:05}"  # Mistral's templates take exactly nine letters or digits
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": _ARGUMENTS}}
        return [
            {"role": "assistant", "content": answer, "tool_calls": [call]},
            result | {"role": "tool", "tool_call_id": call_id},
        ]

    @staticmethod
    def asking_for_summary(history: list[WireMessage]) -> list[WireMessage]:
        """In the last message, since many templates refuse two in a row that are not the model's."""
        return [*history[:-1], history[-1] | {"content": f"{history[-1]['content']} Sum up the work so far."}]

    @staticmethod
    def compacted(task: WireMessage, summary: str, history: list[WireMessage]) -> list[WireMessage]:
        """The summary takes the place of all but the last tool call."""
        return [task | {"content": f"{summary}\n{task['content']}"}, *history[-2:]]
