from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import field


class LlamaSwap(GenericServer):
    name = "llama-swap"
    is_gateway = True

    def detected(self) -> bool:
        return self.optional_page("/running").field("running", list) is not None

    def loaded_models(self) -> list[str]:
        running = self.page("/running").field("running", list)
        return super().loaded_models() or [field(each, "model", str) for each in running]
