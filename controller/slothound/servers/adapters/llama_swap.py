"""llama-swap, from its source. It has not been run.

Any request below /upstream/MODEL/ loads that model, so a backend's slots are never polled through it.
"""

from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import Reply, field


class LlamaSwap(GenericServer):
    name = "llama-swap"
    is_gateway = True
    no_slots = "llama-swap shows no slots; pass --monitor-url with the address that its /running gives as `proxy`"

    def detected(self) -> bool:
        return self.optional_page("/running").field("running", list) is not None

    def version(self, first_answer: Reply) -> str | None:
        return self.optional_page("/api/version").field("version", str) or None

    def loaded_models(self) -> list[str]:
        running = self.page("/running").field("running", list)
        return super().loaded_models() or [field(each, "model", str) for each in running]
