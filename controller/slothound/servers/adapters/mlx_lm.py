"""mlx-lm lists its download cache, which may lack the running model, and loads any other that a request names."""

from functools import cached_property

from slothound.servers.adapters.base import Remedies
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import Reply
from slothound.servers.launch.commands import listener_arguments

_DEFAULT = "default_model"  # its name for the model that it was started with, fine-tuned weights included


class MlxLm(GenericServer):
    name = "mlx-lm"
    process_name = "mlx_lm"
    needs_first_request = True
    no_slots = "mlx-lm shows no slots"
    remedies = Remedies(
        parallel_setting="--decode-concurrency and --prompt-concurrency",
        cache_evicted="Try a larger --prompt-cache-size.",
    )
    model_name_hint = f" On mlx-lm, the name {_DEFAULT} stands for the one that it was started with."

    def detected(self) -> bool:
        if self.page("/props") != (404, b"Not Found"):
            return False
        if not self.models:  # as when it has no download cache
            return self.optional_page("/health") == (200, b'{"status": "ok"}')
        return {frozenset(entry) for entry in self.models.values()} == {frozenset({"id", "object", "created"})}

    def version(self, first_answer: Reply) -> str | None:
        """Its fingerprint goes on with the versions of MLX and of the system."""
        return str(first_answer.field("system_fingerprint", str) or "").partition("-")[0] or None

    @cached_property
    def _arguments(self) -> dict[str, str] | None:
        return listener_arguments(self.control.address, "mlx_lm")

    @property
    def _started_with(self) -> str | None:
        """The only folder that it lists is that model. One from the cache shows only in its command line."""
        folder = next((name for name in self.models if name.startswith("/")), None)
        return folder or (self._arguments or {}).get("--model")

    def default_model(self, earlier: str | None) -> str | None:
        if self._started_with or earlier == _DEFAULT:
            return _DEFAULT
        # Asking for a default that it lacks unloads its model.
        if self._arguments or earlier in self.models or len(self.models) > 1:
            return None
        reply = self.control.request("/v1/completions", {"model": _DEFAULT, "prompt": "Hello", "max_tokens": 1})
        return _DEFAULT if reply.status == 200 else None

    def sole_model(self) -> str | None:
        return self._started_with

    def display_name(self, model: str | None) -> str | None:
        return (self._started_with or model) if model == _DEFAULT else model
