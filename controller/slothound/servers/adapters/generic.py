"""Any OpenAI-compatible server. It is the fallback, and the base of the adapters that add only a little to it."""

from slothound.scenario.target import Server
from slothound.servers.adapters.llama_server import LlamaEndpoints
from slothound.servers.launch import commands


class GenericServer(LlamaEndpoints):
    """llama-server's endpoints are tried on it: others copy them, and a proxy may hide only the one that names it."""

    @staticmethod
    def launch_command(server: Server, program: str | None) -> list[str]:
        return commands.other_server(server)
