"""Ollama's variables. Each parallel request gets a context of its own, so more of them cost memory, not context."""

import os
from pathlib import PurePath

from pydantic import JsonValue

from slothound.servers.control_client import field
from slothound.servers.launch.commands import other_server, own_variables
from slothound.servers.launch.llama_flags import help_text
from slothound.servers.tuning.model_size import ModelSize
from slothound.servers.tuning.proposal import Proposal, is_on, whole
from slothound.servers.tuning.settings import HIGHER, LOWER, CandidateLaunch, TunableSetting
from slothound.servers.tuning.slots import slots_setting

_ENV = "server.env."
_PARALLEL, _CONTEXT = f"{_ENV}OLLAMA_NUM_PARALLEL", f"{_ENV}OLLAMA_CONTEXT_LENGTH"
_FLASH, _CACHE_TYPE = f"{_ENV}OLLAMA_FLASH_ATTENTION", f"{_ENV}OLLAMA_KV_CACHE_TYPE"


class OllamaProposal(Proposal):
    def _learn(self) -> None:
        ready, words = self._ready, other_server(self._server)
        variables = {**os.environ, **own_variables(self._server)}
        self._values = {_ENV + name: text or None for name, text in variables.items()}
        # Only the server itself is asked for its --help: a script might start it instead.
        self._help = help_text(words[0], "serve") if PurePath(words[0]).name == "ollama" else ""
        self._script = " ".join(words)
        self._slots, self._context = whole(self._values.get(_PARALLEL), 1), ready.facts.slot_context
        if "${parallel}" in (self._values.get(_PARALLEL) or ""):
            self._slots = self._server.parallel or 1
        name = ready.adapter.listed_as(ready.default_model)
        listed = ready.control.request("/api/tags").field("models", list) or []
        weights_bytes = next((field(each, "size", int) for each in listed if field(each, "name", str) == name), None)
        metadata = ready.control.request("/api/show", {"model": name}).field("model_info", dict) or {}
        self._model = ModelSize.from_metadata(metadata, weights_bytes or 0)

    def _offered(self) -> list[TunableSetting]:
        flash, cache_type = self._values.get(_FLASH), self._values.get(_CACHE_TYPE) or "f16"
        # Unset, it is on for some models and off for others.
        flash_now, flash_values = (int(is_on(flash)), [0, 1]) if flash else (None, [0, None, 1])
        cache_types = list(dict.fromkeys(["q4_0", "q8_0", cache_type]))
        offered = [
            slots_setting(_PARALLEL, self._slots, self._demand),
            TunableSetting(_FLASH, flash_now, flash_values, {"prefill": HIGHER}),
            TunableSetting(_CONTEXT, self._context, [self._context]),
            TunableSetting(_CACHE_TYPE, cache_type, cache_types, {"decode": LOWER}, trades_quality=True),
        ]
        names = ((each, each.key.removeprefix(_ENV)) for each in offered)
        return [each for each, name in names if name in (self._help or name) and f"{name}=" not in self._script]

    def _launch(self, changed: dict[str, JsonValue]) -> CandidateLaunch:
        slots, refusal = whole(changed.get(_PARALLEL), self._slots), None
        context = whole(changed.get(_CONTEXT), self._context or 0) or None
        cache_type = changed.get(_CACHE_TYPE, self._values.get(_CACHE_TYPE))
        if str(changed.get(_CACHE_TYPE)).startswith("q") and not is_on(changed.get(_FLASH, self._values.get(_FLASH))):
            if _FLASH in changed or self._is_pinned(_FLASH):
                refusal = "Ollama quantises its cache only with flash attention"
            changed.setdefault(_FLASH, 1)
        memory_bytes = self._model and (
            self._model.weights_bytes + self._model.cache_bytes(slots * (context or 0), cache_type, cache_type)
        )
        return CandidateLaunch(changed, context, memory_bytes, refusal)
