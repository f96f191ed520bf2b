from slothound.servers.adapters.generic import GenericServer


class Vllm(GenericServer):
    """Also any server that copies vLLM's gauges."""

    gauge_names = ("vllm:num_requests_running", "vllm:num_requests_waiting")

    def detected(self) -> bool:
        return self.read_gauges(self.optional_page(self.gauges_path)) is not None
