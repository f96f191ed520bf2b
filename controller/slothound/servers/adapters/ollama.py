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
    remedies = Remedies(context_setting="OLLAMA_CONTEXT_LENGTH", parallel_setting="OLLAMA_NUM_PARALLEL")

    def detected(self) -> bool:
        return self.optional_page("/api/ps").field("models", list) is not None

    def version(self, first_answer: Reply) -> str | None:
        return self.optional_page("/api/version").field("version", str) or None

    def discover(
        self, models: Sequence[str | None], default: str | None, send: SendThroughGateway | None
    ) -> tuple[ServerFacts, FactsByModel]:
        loaded = self.control.request("/api/ps").field("models", list) or []
        contexts = {field(each, "name", str): field(each, "context_length", int) for each in loaded}
        facts = self.facts(default)
        each = {name: replace(facts, model=name, slot_context=contexts.get(self.listed_as(name))) for name in models}
        return each.get(default, facts), each

    def listed_as(self, model: str | None) -> str | None:
        return super().listed_as(model) or super().listed_as(f"{model}:latest")

    def loaded_models(self) -> list[str]:
        return [field(each, "name", str) for each in self.page("/api/ps").field("models", list)]
