"""LM Studio, from its docs. It has not been run. No page tells its version."""

from msgspec.structs import replace

from slothound.records.types import ServerFacts
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import field


class LmStudio(GenericServer):
    name = "LM Studio"
    no_slots = "LM Studio shows no slots"

    def detected(self) -> bool:
        return self.optional_page("/api/v0/models").field("data", list) is not None

    def facts(self, model: str | None) -> ServerFacts:
        """Versions from 0.4 on tell how a loaded model is set up."""
        entries = self.optional_page("/api/v1/models").field("models", list) or []
        loaded = (instance for entry in entries for instance in field(entry, "loaded_instances", list) or [])
        config = next((field(each, "config", dict) for each in loaded if field(each, "id", str) == model), None)
        slots, context = field(config, "parallel", int), field(config, "context_length", int)
        return replace(super().facts(model), slots=slots, slot_context=context)

    def loaded_models(self) -> list[str]:
        entries = self.page("/api/v0/models").field("data", list)
        generating = (each for each in entries if field(each, "type", str) != "embeddings")
        return [field(each, "id", str) for each in generating if field(each, "state", str) == "loaded"]
