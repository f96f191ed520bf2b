"""oMLX, from its source. It has not been run."""

from slothound.servers.adapters.base import Gauges
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import Reply


class Omlx(GenericServer):
    name = "oMLX"
    process_name = "omlx"
    no_slots = "oMLX shows no slots"
    gauges_path = "/api/status"

    def detected(self) -> bool:
        status = self.optional_page(self.gauges_path)
        return status.field("models_discovered", int) is not None and self.read_gauges(status) is not None

    def version(self, first_answer: Reply) -> str | None:
        return self.page(self.gauges_path).field("version", str) or None

    def read_gauges(self, reply: Reply) -> Gauges | None:
        """Its active requests include those that wait."""
        active, waiting = reply.field("active_requests", int), reply.field("waiting_requests", int)
        return None if active is None or waiting is None or waiting < 0 else Gauges(max(active - waiting, 0), waiting)

    def loaded_models(self) -> list[str]:
        loaded = self.page(self.gauges_path).field("loaded_models", list) or []
        return [name for name in self.models if name in loaded]
