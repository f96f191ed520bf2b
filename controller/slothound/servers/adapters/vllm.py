from msgspec.structs import replace

from slothound.protocol.dialects.base import WireMessage
from slothound.records.types import ServerFacts
from slothound.servers.adapters.base import Remedies
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import Reply, field


class VllmGauges(GenericServer):
    """Any server that copies vLLM's gauges."""

    gauge_names = ("vllm:num_requests_running", "vllm:num_requests_waiting")

    def detected(self) -> bool:
        return self.read_gauges(self.optional_page(self.gauges_path)) is not None


class Vllm(VllmGauges):
    name = "vLLM"
    process_name = "vllm"
    no_slots = "vLLM shows no slots"
    remedies = Remedies(
        context_setting="--max-model-len",
        parallel_setting="--max-num-seqs",
        prefill_freeze="Start vLLM with a smaller --max-num-batched-tokens.",
        cache_not_kept="Start vLLM with --enable-prefix-caching.",
    )

    def detected(self) -> bool:
        return any(field(entry, "owned_by", str) == "vllm" for entry in self.models.values())

    def version(self, first_answer: Reply) -> str | None:
        return self.optional_page("/version").field("version", str) or None

    def count_tokens(self, prompt: str | list[WireMessage], model: str | None) -> int | None:
        body = {"model": self.listed_as(model), "prompt" if isinstance(prompt, str) else "messages": prompt}
        count: int | None = self.control.request("/tokenize", body).field("count", int)
        return count

    def facts(self, model: str | None) -> ServerFacts:
        contexts = (field(entry, "max_model_len", int) for entry in self.models.values())
        return replace(super().facts(model), slot_context=next(filter(None, contexts), None))
