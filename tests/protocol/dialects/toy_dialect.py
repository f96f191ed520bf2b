"""An API unlike the built-in ones in every way: JSON lines, nested options, a key header, and no request id."""

import json

from slothound.protocol.answer import Answer
from slothound.protocol.dialects.base import Dialect
from slothound.protocol.sse import Event


class LineFramer:
    content_type = "application/x-ndjson"
    held_bytes, _held = 0, b""

    def feed(self, data):
        *lines, self._held = (self._held + data).split(b"\n")
        self.held_bytes = len(self._held)
        return [Event(line.decode(), len(line) + 1) for line in lines]


class ToyAnswer(Answer):
    def take(self, event):
        line = json.loads(event.data)
        if text := line.get("says"):
            self.add_text(text)
        if "count" in line:
            self.output_tokens, self.done = line["count"], True
            self.finish("stop")
        return bool(text)


class ToyDialect(Dialect):
    path = "/api/toy"
    decoder, framer = ToyAnswer, LineFramer
    prompt_field = "input"
    limit_fields = ("most",)

    def body(self, messages, fields):
        return super().body(messages, {"options": fields})

    def auth_header(self, api_key):
        return {"X-Api-Key": api_key}
