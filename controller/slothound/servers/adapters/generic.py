"""Any OpenAI-compatible server. It is the fallback, and the base of the adapters that add only a little to it."""

from slothound.servers.adapters.llama_server import LlamaEndpoints


class GenericServer(LlamaEndpoints):
    """llama-server's endpoints are tried on it: others copy them, and a proxy may hide only the one that names it."""
