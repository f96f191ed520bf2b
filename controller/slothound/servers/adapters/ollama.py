from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import field


class Ollama(GenericServer):
    def detected(self) -> bool:
        return self.optional_page("/api/ps").field("models", list) is not None

    def loaded_models(self) -> list[str]:
        return [field(each, "name", str) for each in self.page("/api/ps").field("models", list)]
