"""Sends each request to its endpoint, or refuses it as llama-server would."""

import hmac

import msgspec

from slothound.clock import now
from slothound.simulator import status, tokenizer
from slothound.simulator.agent_apis import MessagesWriter, ResponsesWriter, from_messages, from_responses
from slothound.simulator.answers import AnswerWriter, ChatWriter, CompletionsWriter, Json, LlamaCompletionWriter
from slothound.simulator.connection import Connection, HttpRequest
from slothound.simulator.engine import Engine
from slothound.simulator.generation import Generation
from slothound.simulator.request import GenerationBody, seed_of
from slothound.simulator.truth import RequestEnded, RequestReceived

_WRITERS: dict[bytes, type[AnswerWriter]] = {
    b"/v1/chat/completions": ChatWriter,
    b"/chat/completions": ChatWriter,
    b"/v1/completions": CompletionsWriter,
    b"/completion": LlamaCompletionWriter,
    b"/completions": LlamaCompletionWriter,
    b"/v1/messages": MessagesWriter,
    b"/v1/responses": ResponsesWriter,
}
_AS_CHAT = {b"/v1/messages": from_messages, b"/v1/responses": from_responses}
_NOT_SPOKEN = (b"/api/chat", b"/v1/embeddings", b"/v1/rerank")
_PUBLIC = {b"/health", b"/v1/health", b"/models", b"/v1/models"}
_BAD_BODY = (ValueError, RecursionError)


class _HttpError(Exception):
    def __init__(self, code: int, kind: str, message: str, **details: int) -> None:
        self.code, self.kind, self.message, self.details = code, kind, message, details


class _Tokenize(msgspec.Struct, frozen=True):
    content: str = ""
    add_special: bool = False
    with_pieces: bool = False


class _Detokenize(msgspec.Struct, frozen=True):
    tokens: tuple[int, ...] = ()


class Routes:
    def __init__(self, engine: Engine, api_keys: list[bytes]) -> None:
        self._engine = engine
        self._settings = engine.settings
        self._api_keys = api_keys
        self._vocabulary = tokenizer.Vocabulary()

    def handle(self, client: Connection, incoming: HttpRequest) -> None:
        truth = None
        try:
            if incoming.method == b"POST" and incoming.path in _WRITERS:
                received_at = now()
                truth = RequestEnded(seed=seed_of(incoming.body), received_at=received_at)
                self._engine.log_truth(RequestReceived(truth.seed, received_at))
            self._authorize(incoming)
            if truth:
                self._generation(client, incoming, truth).submit()
            elif incoming.method == b"GET" and incoming.path in (b"/slots", b"/metrics"):
                self._monitor(client, incoming.path)
            else:
                client.respond(200, msgspec.json.encode(self._answer(incoming)))
            return
        except _BAD_BODY as error:
            refusal = _HttpError(400, "invalid_request_error", str(error))
        except _HttpError as error:
            refusal = error
        if truth:
            truth.ending = "rejected" if refusal.code == 503 else "invalid"
            self._engine.log_truth(truth)
        client.refuse(refusal.code, refusal.kind, refusal.message, **refusal.details)

    def _authorize(self, incoming: HttpRequest) -> None:
        from_a_page = b"origin" in incoming.headers or incoming.headers.get(b"sec-fetch-site", b"none") != b"none"
        if from_a_page and not self._api_keys:
            raise _HttpError(403, "permission_error", "A web page may not use a simulator that has no API key")
        if not self._api_keys or incoming.path in _PUBLIC:
            return
        given = incoming.headers.get(b"authorization") or incoming.headers.get(b"x-api-key", b"")
        if not any(hmac.compare_digest(given.removeprefix(b"Bearer "), key) for key in self._api_keys):
            raise _HttpError(401, "authentication_error", "Invalid API Key")

    def _generation(self, client: Connection, incoming: HttpRequest, truth: RequestEnded) -> Generation:
        settings, slots, writer = self._settings, self._engine.slots, _WRITERS[incoming.path]
        if as_chat := _AS_CHAT.get(incoming.path):
            request = msgspec.convert(as_chat(msgspec.json.decode(incoming.body, type=dict)), GenerationBody)
        else:
            request = msgspec.json.decode(incoming.body, type=GenerationBody)
        prompt = request.pieces(self._vocabulary, chat=writer is ChatWriter or bool(as_chat))
        truth.stream, truth.prompt_tokens = bool(request.stream), len(prompt)
        if len(prompt) >= settings.slot_ctx:
            raise _HttpError(
                400,
                "exceed_context_size_error",
                f"request ({len(prompt)} tokens) exceeds the available context size ({settings.slot_ctx} tokens)",
                n_prompt_tokens=len(prompt),
                n_ctx=settings.slot_ctx,
            )
        if settings.max_queue is not None and not slots.idle and len(slots.queue) >= settings.max_queue:
            raise _HttpError(503, "unavailable_error", "Every slot is busy and the queue is full")
        answer = writer(request, truth, settings.reasoning_tokens)
        return Generation(self._engine, client, request, prompt, answer, truth)

    def _monitor(self, client: Connection, path: bytes) -> None:
        name = path.decode().removeprefix("/")
        if not getattr(self._settings, name):
            message = f"This server does not support {name} endpoint. Start it with `--{name}`"
            raise _HttpError(501, "not_supported_error", message)
        # In llama-server these two are tasks like any other, which is how a monitor starves the disconnect check.
        next(self._engine.task_ids)
        self._engine.last_result_at = now()

        def answer() -> None:
            if name == "slots":
                client.respond(200, status.slots(self._engine))
            else:
                client.respond(200, status.metrics(self._engine), status.PROMETHEUS)

        self._engine.batches.between(answer)

    def _answer(self, incoming: HttpRequest) -> Json:
        match incoming.method, incoming.path:
            case b"GET", b"/health" | b"/v1/health":
                return {"status": "ok"}
            case b"GET", b"/props":
                return status.props(self._settings)
            case b"GET", b"/models" | b"/v1/models":
                return status.models(self._settings)
            case b"POST", b"/tokenize":
                asked = msgspec.json.decode(incoming.body, type=_Tokenize)
                pieces, token = tokenizer.split(asked.content, bos=asked.add_special), self._vocabulary.token
                return {"tokens": [{"id": token(p), "piece": p} if asked.with_pieces else token(p) for p in pieces]}
            case b"POST", b"/detokenize":
                tokens = msgspec.json.decode(incoming.body, type=_Detokenize).tokens
                return {"content": "".join(map(self._vocabulary.piece, tokens))}
            case b"POST", b"/apply-template":
                return {"prompt": msgspec.json.decode(incoming.body, type=GenerationBody).chat_prompt()}
            case b"POST", path if path in _NOT_SPOKEN:
                message = "The simulator speaks only chat, completions, completion, messages and responses"
                raise _HttpError(501, "not_supported_error", message)
        raise _HttpError(404, "not_found_error", "File Not Found")
