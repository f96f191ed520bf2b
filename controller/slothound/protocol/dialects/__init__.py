"""The APIs that a client can speak. To add one, subclass `Dialect` in a file here, and list it below."""

from slothound.protocol.dialects import chat, completions, inputs, llama_completion, messages, ollama, responses
from slothound.protocol.dialects.base import Dialect

# By the name that `workload.endpoint` gives.
DIALECTS: dict[str, Dialect] = {
    "chat": chat.ChatDialect(),
    "completions": completions.CompletionsDialect(),
    "completion": llama_completion.LlamaCompletionDialect(),
    "messages": messages.MessagesDialect(),
    "responses": responses.ResponsesDialect(),
    "ollama": ollama.OllamaDialect(),
    "embeddings": inputs.EmbeddingsDialect(),
    "rerank": inputs.RerankDialect(),
}
