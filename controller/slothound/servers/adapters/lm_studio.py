from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import field


class LmStudio(GenericServer):
    name = "LM Studio"

    def detected(self) -> bool:
        return self.optional_page("/api/v0/models").field("data", list) is not None

    def loaded_models(self) -> list[str]:
        entries = self.page("/api/v0/models").field("data", list)
        generating = (each for each in entries if field(each, "type", str) != "embeddings")
        return [field(each, "id", str) for each in generating if field(each, "state", str) == "loaded"]
