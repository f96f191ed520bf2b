"""OpenAI's chat completions."""

from slothound.protocol.dialects.completions import CompletionsDialect


class ChatDialect(CompletionsDialect):
    path = "/v1/chat/completions"
    prompt_field = "messages"
    takes_messages = True
