"""LiteLLM's proxy. Its backend is seen only through --monitor-url."""

from slothound.errors import BadInput
from slothound.security.secrets import API_KEY
from slothound.servers.adapters.base import Remedies
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import LITELLM_ALIVE, LITELLM_HEALTH, Reply


class LiteLlm(GenericServer):
    name = "LiteLLM"
    is_gateway = True
    no_slots = "LiteLLM does not show its backend's slots; pass --monitor-url with the backend's own address"
    remedies = Remedies(
        lost_hang_up="Set cancel_on_disconnect: true under general_settings in LiteLLM's config file, and restart it."
    )

    def detected(self) -> bool:
        return self.optional_page(LITELLM_HEALTH) == LITELLM_ALIVE

    def check_api_key(self) -> None:
        """Without a database, it answers a missing key with a 500 and a wrong one with a 400."""
        if not self.models and (reply := self.page("/v1/models")).status in (400, 500):
            raise BadInput(
                f"LiteLLM at {self.control.url} does not list its models ({reply.complaint}), as when a request has "
                f"no valid key. Set {API_KEY} to its master key, or to a key that it has issued."
            )

    def version(self, first_answer: Reply) -> str | None:
        """Older versions tell it on the public page."""
        pages = map(self.optional_page, ("/health/readiness/details", "/health/readiness"))
        return next(filter(None, (page.field("litellm_version", str) for page in pages)), None)
