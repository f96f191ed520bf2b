"""llama.cpp's server. Its flags are in launch/llama_server.py."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct

from slothound.protocol.dialects.base import WireMessage
from slothound.protocol.sampling_ids import SamplingIdReader
from slothound.records.types import ServerFacts
from slothound.servers.adapters.base import Remedies, ServerAdapter, SleepState, SlotFields
from slothound.servers.control_client import HEALTH_S, NoAnswer, Reply, Unreadable, field
from slothound.servers.launch import llama_server
from slothound.text import one_line


class _SlotParams(Struct):
    seed: int | None = None
    top_p: float | None = None
    temperature: float | None = None
    stream: bool | None = None


class _NextToken(Struct):
    n_decoded: int | None = None
    has_next_token: bool = True


class _LlamaSlot(Struct):
    id: int
    is_processing: bool
    id_task: int | None = None
    params: _SlotParams | None = None
    next_token: _NextToken | list[_NextToken] | None = None  # a list in newer builds
    n_prompt_tokens_processed: int | None = None
    n_prompt_tokens_cache: int | None = None

    def sample_fields(self, sampling_ids: SamplingIdReader) -> SlotFields:
        token = self.next_token[0] if self.next_token and isinstance(self.next_token, list) else self.next_token
        decoded = token.n_decoded if isinstance(token, _NextToken) else None
        prefilling = self.is_processing and not token.has_next_token if isinstance(token, _NextToken) else None
        request_id = self.params.seed if self.params else None
        if self.params and request_id in sampling_ids.default_seeds:
            request_id = sampling_ids.read(self.id_task, self.params.top_p, self.params.temperature) or request_id
        prompt = self.n_prompt_tokens_processed, self.n_prompt_tokens_cache
        stream = self.params.stream if self.params else None
        return self.id, self.is_processing, request_id, self.id_task, decoded, *prompt, stream, prefilling


class LlamaEndpoints(ServerAdapter):
    """/props, /slots, /metrics and /tokenize. Each is tried, and none is assumed from a name or a version."""

    process_name = "llama"
    slots_path = "/slots"
    slots_unanswered = "the server did not answer /slots"
    gauge_names = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
    prefill_counter_names = ("llamacpp:prompt_tokens_total", "llamacpp:prompt_seconds_total")
    # Each poll restarts the one-second wait at whose end llama-server checks for a closed connection, so polling
    # faster than that causes the very leak that we look for.
    poll_interval_s = (1.5, 2.0)

    def check_api_key(self) -> None:
        self.control.authorised(self.page("/props"))

    def facts(self, model: str | None) -> ServerFacts:
        size = next((field(entry.get("meta"), "size", int) for entry in self.models.values()), None)
        return self._facts(model, self.page("/props").json(), weights_bytes=size)

    def passive_facts(self) -> ServerFacts:
        return self._passive_facts(self.sole_model(), self.page("/props").json())

    def _passive_facts(self, model: str | None, props: Any) -> ServerFacts:
        """/props stands in for the endpoints of a server that is asleep, or too busy to answer them."""
        facts = self._facts(model, props, self.poll_query(model), ask=not field(props, "is_sleeping", bool))
        if facts.slots_off != self.slots_unanswered or not facts.slots:
            return facts
        slots_off = _why_no_slots(Reply(501, b"")) if field(props, "endpoint_slots", bool) is False else None
        has_metrics = bool(field(props, "endpoint_metrics", bool))
        return msgspec.structs.replace(facts, slots_off=slots_off, has_metrics=has_metrics)

    def sleep_states(self) -> dict[str | None, SleepState]:
        """/slots and /metrics wake it and restart its idle timer. /props, /health and /v1/models do neither."""
        return {None: SleepState(self.control.request("/props").field("is_sleeping", bool))}

    @staticmethod
    def sleeps_after_s(command: Sequence[str]) -> float | None:
        given = [value for flag, value in pairwise(command) if flag.replace("_", "-") == "--sleep-idle-seconds"]
        if not given:
            return math.inf if command and "llama" in PurePath(command[0]).name else None
        return float(given[-1]) if given[-1].isdecimal() else math.inf

    def _facts(
        self,
        model: str | None,
        props: Any,
        query: dict[str, str] | None = None,
        weights_bytes: int | None = None,
        ask: bool = True,
    ) -> ServerFacts:
        control, slots, metrics = self.control, None, None
        try:
            if ask:
                slots = control.authorised(control.request(self.slots_path, params=query))
                metrics = control.request(self.gauges_path, params=query)
        except NoAnswer:
            if not control.healthy(HEALTH_S):
                raise
        rows: Any = slots and slots.json()
        if not (isinstance(rows, list) and all(field(row, "is_processing", bool) is not None for row in rows)):
            rows = []
        why_no_slots = (self.no_slots or _why_no_slots(slots)) if slots else self.slots_unanswered
        file = one_line(PurePath(field(props, "model_path", str) or "").name) or None
        return ServerFacts(
            url=control.url,
            model=model,
            slots=len(rows) or field(props, "total_slots", int),
            slot_context=(field(rows[0], "n_ctx", int) if rows else None)
            or field(field(props, "default_generation_settings", dict), "n_ctx", int),
            slots_off=None if rows else why_no_slots,
            has_metrics=metrics is not None and self.read_gauges(metrics) is not None,
            simulated=bool(field(props, "simulated", bool)),
            build=one_line(field(props, "build_info", str) or "") or None,
            model_file=f"{file} ({weights_bytes:,} bytes of weights)" if file and weights_bytes else file,
        )

    def read_slots(self, reply: Reply) -> list[SlotFields]:
        try:
            slots = msgspec.json.decode(reply.body, type=list[_LlamaSlot])
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"/slots is not a list of slots: {error}") from None
        if not slots:
            raise Unreadable("/slots lists no slots")
        return [slot.sample_fields(self.sampling_ids) for slot in slots]

    def request_defaults(self, model: str | None) -> dict[str, float]:
        props = self.control.request("/props", params=self.poll_query(model))
        params = field(props.field("default_generation_settings", dict), "params", dict) or {}
        self.sampling_ids.default_seeds.add(field(params, "seed", int))
        names = ("top_p", "temperature", "top_k", "ignore_eos")
        return {name: float(params[name]) for name in names if isinstance(params.get(name), int | float)}

    def _post(self, path: str, model: str | None, **body: object) -> Reply:
        return self.control.request(path, body | ({"model": model} if model else {}))

    def _tokenize(self, model: str | None, **body: object) -> Any:
        return self.control.authorised(self._post("/tokenize", model, **body)).field("tokens", list)

    def count_tokens(self, prompt: str | list[WireMessage], model: str | None) -> int | None:
        text = prompt if isinstance(prompt, str) else self.templated(prompt, model)
        tokens = None if text is None else self._tokenize(model, content=text, add_special=True)
        return None if tokens is None else len(tokens)

    def templated(self, messages: list[WireMessage], model: str | None) -> str | None:
        text: str | None = self._post("/apply-template", model, messages=messages).field("prompt", str)
        return text

    def token_pieces(self, text: str, model: str | None) -> list[str]:
        tokens = self._tokenize(model, content=text, with_pieces=True) or []
        return [field(token, "piece", str) or "" for token in tokens]

    def models_in_state(self, *states: str) -> list[str]:
        """A router gives each model's state in its list."""
        return [name for name, entry in self.models.items() if field(entry.get("status"), "value", str) in states]

    def loaded_models(self) -> list[str]:
        return self.models_in_state("loaded", "loading", "sleeping")


class LlamaServer(LlamaEndpoints):
    name = "llama-server"
    takes_all_fields = lists_own_models = True
    launch_command = staticmethod(llama_server.command)
    remedies = Remedies(
        buffered_leak="Upgrade llama.cpp: its server cancels a closed buffered request in builds from October 2026 on. "
        "Then audit it again. If the check still fails, look at any proxy or gateway in front of it.",
        buffered_leak_hint="llama-server cancels such requests in builds from October 2026 on, so first upgrade it.",
        context_setting="--ctx-size",
        parallel_setting="--parallel",
        prefill_freeze="Try a smaller --batch-size (--ubatch-size does not help).",
        thread_exhaustion="Use a newer llama-server: build 8224 runs out of HTTP threads, and 9222 does not.",
        early_retry="Give each conversation a slot of its own, with id_slot in its requests, or start llama-server "
        "with --parallel 1. A retry then waits for the slot that has its prompt.",
        cache_evicted="Try a larger --cache-ram, which keeps evicted prompts in host memory.",
        cache_not_kept="Start llama-server without --no-cache-prompt, and send no cache_prompt: false.",
        context_overcommit="Start llama-server with --parallel N and without --kv-unified, and with a --ctx-size of N "
        "times the context that a request needs. Without --parallel, all slots share one context.",
    )

    def detected(self) -> bool:
        return self.page("/props").field("total_slots", int) is not None

    @staticmethod
    def recognises(facts: ServerFacts) -> bool:
        """No other server names a build in /props."""
        return bool(facts.build or facts.router)

    def loaded_models(self) -> list[str]:
        return super().loaded_models() or list(self.models)


def _why_no_slots(reply: Reply) -> str:
    if reply.status == 501:
        return "the server's /slots endpoint is off; start llama-server with --slots, and without --no-slots"
    return (
        f"the server has no readable /slots (HTTP {reply.status}); if a proxy hides it, pass --monitor-url with "
        "llama-server's own address, and start that with --slots"
    )
