"""Ollama loads the model that a request names, if need be in place of another, and only then tells its context."""

from collections.abc import Sequence

from msgspec.structs import replace

from slothound.records.types import ServerFacts
from slothound.servers.adapters.base import FactsByModel, Remedies, SendThroughGateway
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import Reply, field


class Ollama(GenericServer):
    name = "Ollama"
    needs_first_request = True
    no_slots = "Ollama shows no slots"
    remedies = Remedies(
        context_setting="OLLAMA_CONTEXT_LENGTH",
        parallel_setting="OLLAMA_NUM_PARALLEL",
        prefill_freeze="Put a smaller PARAMETER num_batch in the model's Modelfile, and create it again.",
        prompt_truncation="Set OLLAMA_CONTEXT_LENGTH to hold your longest prompt. To get an error for a longer one, "
        'use /api/chat and send "truncate": false.',
    )

    def detected(self) -> bool:
        return self.optional_page("/api/ps").field("models", list) is not None

    def version(self, first_answer: Reply) -> str | None:
        return self.optional_page("/api/version").field("version", str) or None

    def discover(
        self, models: Sequence[str | None], default: str | None, send: SendThroughGateway | None
    ) -> tuple[ServerFacts, FactsByModel]:
        contexts, facts = _contexts(self.control.request("/api/ps")), self.facts(default)
        each = {name: replace(facts, model=name, slot_context=contexts.get(self.listed_as(name))) for name in models}
        return each.get(default, facts), each

    def side_effect(self) -> str | None:
        """No page tells the context that a request will get, so this cannot be known beforehand."""
        now = _contexts(self.control.request("/api/ps"))
        for name, before in _contexts(self.page("/api/ps")).items():
            if name not in now:
                return f"Ollama has unloaded {name}"
            if now[name] != before:
                return (
                    f"Ollama loaded {name} again, with a context of {now[name]} tokens in place of {before}. To keep "
                    f"that one, use --set workload.endpoint=ollama --set workload.body.options.num_ctx={before}"
                )
        return None

    def listed_as(self, model: str | None) -> str | None:
        return super().listed_as(model) or super().listed_as(f"{model}:latest")

    def loaded_models(self) -> list[str]:
        return [name for name in _contexts(self.page("/api/ps")) if name]


def _contexts(loaded: Reply) -> dict[str | None, int | None]:
    return {field(each, "name", str): field(each, "context_length", int) for each in loaded.field("models", list) or []}
