"""mlx-lm's flags. It has no fixed context: a request's cache grows as it needs."""

import re
from pathlib import Path, PurePath

from pydantic import JsonValue

from slothound.scenario.flags import flag_name
from slothound.servers.launch.commands import other_server
from slothound.servers.launch.llama_flags import known_flags
from slothound.servers.tuning.model_size import folder_size
from slothound.servers.tuning.proposal import FLAGS, Proposal, whole
from slothound.servers.tuning.settings import (
    HIGHER,
    LOWER,
    CandidateLaunch,
    TunableSetting,
    TuningHint,
    around,
    doublings,
)
from slothound.servers.tuning.slots import batch_setting

# Its --help names most of these without their defaults.
_DEFAULTS = {"prefill-step-size": 2048, "decode-concurrency": 32, "prompt-concurrency": 8, "prompt-cache-size": 10}
_USUAL_TOKENS = 8192  # of a request whose size is not known beforehand


class MlxProposal(Proposal):
    def _learn(self) -> None:
        words = other_server(self._server)
        self._tokens = self._demand.tokens or _USUAL_TOKENS
        self._model = folder_size(Path(self._ready.facts.model or ""))
        written = (*(self._server.command or []), *self._server.args)
        self._fixed = {flag_name(word) for word in written if word.startswith("--")}
        self._on_line = {flag_name(name): text for name, text in re.findall(r"(--[\w-]+)[ =](\d+)", " ".join(words))}
        # Only the server itself is asked for its --help: a script might start it instead.
        if any(PurePath(word).name in ("mlx_lm", "mlx_lm.server") and " " not in word for word in words):
            known = known_flags(*words[: next((at for at, word in enumerate(words) if word[:2] == "--"), None)])
            self._known = {name: flag.default for name, flag in known.items()}
        else:  # the script of `sh -c` would not get the flags that follow it
            self._known = {} if "-c" in words else dict.fromkeys(_DEFAULTS)

    def _value(self, name: str) -> int:
        return whole(self._on_line.get(name) or self._known.get(name), _DEFAULTS[name])

    def _offered(self) -> list[TunableSetting]:
        def key(name: str) -> str:
            return self.own_key(FLAGS + name)

        def concurrency(name: str, hints: dict[TuningHint, int]) -> TunableSetting:
            """Any limit that is no less than the requests in flight works as no limit does."""
            now, requests = self._value(name), self._demand.requests
            steps = doublings(1, requests - 1 if now >= requests else 2 * requests - 1)
            return TunableSetting(key(name), now, around(now, steps), hints)

        step, cached = self._value("prefill-step-size"), self._value("prompt-cache-size")
        bits = self._in_scenario(key("kv-bits"))
        offered = {
            "prefill-step-size": batch_setting(key("prefill-step-size"), step, self._tokens, self._demand),
            "decode-concurrency": concurrency("decode-concurrency", {"queue": HIGHER, "decode": LOWER}),
            "prompt-concurrency": concurrency("prompt-concurrency", {"freeze": LOWER, "queue": HIGHER}),
            "prompt-cache-size": TunableSetting(
                key("prompt-cache-size"), cached, [cached, 4 * cached], {"cache": HIGHER}, needs_hint=True
            ),
            "kv-bits": TunableSetting(key("kv-bits"), bits, [4, 8, None], {"decode": LOWER}, trades_quality=True),
        }
        return [each for name, each in offered.items() if name in self._known and name not in self._fixed]

    def _launch(self, changed: dict[str, JsonValue]) -> CandidateLaunch:
        def value(name: str) -> int:
            return whole(changed.get(self.own_key(FLAGS + name)), self._value(name))

        decoding, refusal = value("decode-concurrency"), None
        decode_key, prompt_key = (self.own_key(f"{FLAGS}{each}-concurrency") for each in ("decode", "prompt"))
        if decode_key in changed and decoding < value("prompt-concurrency"):  # it would take the larger for both
            if "prompt-concurrency" in self._fixed or self._is_pinned(prompt_key):
                refusal = "mlx-lm decodes no fewer requests at once than the pinned --prompt-concurrency"
            else:
                changed[prompt_key] = decoding
        caches = min(decoding, self._demand.requests) + value("prompt-cache-size")
        memory_bytes = self._model and self._model.weights_bytes + self._model.cache_bytes(caches * self._tokens)
        return CandidateLaunch(changed, None, memory_bytes, refusal)
