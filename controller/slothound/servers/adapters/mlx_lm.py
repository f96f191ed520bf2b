"""mlx-lm lists its download cache, which may lack the running model, and loads any other that a request names."""

from slothound.servers.adapters.base import Remedies
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.control_client import Reply

_DEFAULT = "default_model"  # its name for the model that it was started with, fine-tuned weights included


class MlxLm(GenericServer):
    name = "mlx-lm"
    needs_first_request = True
    no_slots = "mlx-lm shows no slots"
    remedies = Remedies(parallel_setting="--decode-concurrency and --prompt-concurrency")
    model_name_hint = f" On mlx-lm, the name {_DEFAULT} stands for the one that it was started with."

    def detected(self) -> bool:
        shapes = {frozenset(entry) for entry in self.models.values()}
        return self.page("/props") == (404, b"Not Found") and shapes == {frozenset({"id", "object", "created"})}

    def version(self, first_answer: Reply) -> str | None:
        """Its fingerprint goes on with the versions of MLX and of the system."""
        return str(first_answer.field("system_fingerprint", str) or "").partition("-")[0] or None

    @property
    def _folder(self) -> str | None:
        """The only folder that it lists is the one that it was started with."""
        return next((name for name in self.models if name.startswith("/")), None)

    def default_model(self, earlier: str | None) -> str | None:
        if self._folder or earlier == _DEFAULT:
            return _DEFAULT
        if earlier in self.models or len(self.models) > 1:  # asking for a default that it lacks unloads its model
            return None
        reply = self.control.request("/v1/completions", {"model": _DEFAULT, "prompt": "Hello", "max_tokens": 1})
        return _DEFAULT if reply.status == 200 else None

    def display_name(self, model: str | None) -> str | None:
        return (self._folder or model) if model == _DEFAULT else model
