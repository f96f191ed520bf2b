"""llama-server's flags, as far as the binary has them, with the defaults that its --help and the baseline show."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import JsonValue

from slothound.scenario.flags import flag_name
from slothound.servers.control_client import NoAnswer
from slothound.servers.launch.commands import own_variables
from slothound.servers.launch.llama_flags import flags_in, known_flags
from slothound.servers.tuning.model_size import gguf_size
from slothound.servers.tuning.proposal import FLAGS, Proposal, is_on, whole
from slothound.servers.tuning.settings import HIGHER, LOWER, CandidateLaunch, TunableSetting, around, doublings
from slothound.servers.tuning.slots import (
    SlotLayout,
    batch_setting,
    padded,
    slot_tokens,
    slots_setting,
    too_small,
    with_room,
)

_SCENARIO_KEYS = {"parallel": "server.parallel", "ctx-size": "server.ctx_size"}
_LAYOUT_FLAGS = ("parallel", "ctx-size", "kv-unified")
_QUANTISED = ("q4_0", "q8_0")
_MIB = 2**20


class LlamaProposal(Proposal):
    def _learn(self) -> None:
        server, facts = self._server, self._ready.facts
        program, *arguments = facts.command or [""]
        self._known, self._on_line = known_flags(program), flags_in(program, arguments)
        written = flags_in(program, [*(server.command or []), *server.args])
        self._written = {self._key(name) for name, value in written.items() if "${" not in str(value)}
        slots = facts.slots or 1
        # Without --parallel, or on some builds with --parallel 1, it starts four slots that share the context.
        shared = slots > 1 and (whole(self._value("parallel"), 0) != slots or is_on(self._chosen("kv-unified")))
        reported = (facts.slot_context or 0) * (1 if shared else slots)  # a slot reports no more than the model's own
        self._layout, self._model = SlotLayout(slots, max(reported, whole(self._value("ctx-size"), 1)), shared), None
        with suppress(NoAnswer):
            self._model = gguf_size(Path(self._ready.adapter.page("/props").field("model_path", str) or ""))

    def _chosen(self, name: str) -> JsonValue:
        """For the baseline, on its command line or in its environment."""
        flag, variables = self._known.get(name), {**os.environ, **own_variables(self._server)}
        return self._on_line.get(name, flag and variables.get(flag.variable))

    def _value(self, name: str) -> JsonValue:
        chosen, flag = self._chosen(name), self._known.get(name)
        return flag.default if flag and chosen is None else chosen

    def _is_fixed(self, key: str) -> bool:
        return key in self._written or self._is_pinned(key)

    def _key(self, name: str) -> str:
        """The scenario's own spelling of a flag, since a second one would be refused."""
        flag = self._known.get(flag_name(name))
        for own, value in self._server.flags.items():
            if flag and value is not None and (other := self._known.get(flag_name(own))) and other.line == flag.line:
                return FLAGS + own
        name = flag.long_name if flag else flag_name(name)
        own_key = _SCENARIO_KEYS.get(name)
        return own_key if own_key and self._server.heeds(own_key.removeprefix("server.")) else FLAGS + name

    def own_key(self, key: str) -> str:
        if key.startswith(FLAGS) or key in _SCENARIO_KEYS.values():
            return self._key(key.removeprefix(FLAGS).removeprefix("server."))
        return key

    def _offered(self) -> list[TunableSetting]:
        layout, demand, key = self._layout, self._demand, self._key
        tokens = slot_tokens(layout, demand)
        batch, micro_batch = whole(self._value("batch-size"), 2048), whole(self._value("ubatch-size"), 512)
        micro_steps = (step for step in doublings(128, min(batch, 2 * tokens)) if demand.generates or step >= tokens)
        cores = psutil.cpu_count(logical=False) or 1
        threads, thread_steps = whole(self._value("threads"), cores), {max(1, cores // 2), cores}
        batch_threads = whole(self._value("threads-batch"), threads)
        context_steps = [padded(tokens) * layout.slots] * (tokens * layout.slots > layout.context)
        offered = {
            "batch-size": batch_setting(key("batch-size"), batch, tokens, demand),
            "parallel": slots_setting(key("parallel"), layout.slots, demand),
            "ubatch-size": TunableSetting(
                key("ubatch-size"), micro_batch, around(micro_batch, micro_steps), {"prefill": HIGHER}
            ),
            "threads": TunableSetting(
                key("threads"), threads, around(threads, thread_steps), {"decode": HIGHER, "prefill": HIGHER}
            ),
            "flash-attn": self._flash_attention(),
            "kv-unified": TunableSetting(
                key("kv-unified"), layout.shared, [False, True], {"context": LOWER, "decode": LOWER}
            ),
            "ctx-size": TunableSetting(
                key("ctx-size"), layout.context, around(layout.context, context_steps), {"context": HIGHER}
            ),
            "threads-batch": TunableSetting(
                key("threads-batch"),
                batch_threads,
                around(batch_threads, [psutil.cpu_count() or cores]),
                {"prefill": HIGHER},
                needs_hint=True,
            ),
            "cache-ram": self._prompt_cache(),
            **{name: self._cache_type(name) for name in ("cache-type-k", "cache-type-v")},
        }
        fixed = set(self._written)
        if key("threads") in self._given or self._chosen("threads"):  # then more for prompts are not wanted either
            fixed.add(key("threads-batch"))
        return [each for name, each in offered.items() if name in self._known and each.key not in fixed]

    def _flash_attention(self) -> TunableSetting:
        """`auto` is on wherever the hardware has it, which leaves only `off` to try."""
        key, now, flag = self._key("flash-attn"), self._value("flash-attn"), self._known.get("flash-attn")
        if now == "auto":
            return TunableSetting(key, now, ["off", now], {"prefill": LOWER})
        values: list[JsonValue] = ["off", "on"] if flag and flag.takes else [False, True]
        return TunableSetting(key, values[is_on(now)], values, {"prefill": HIGHER})

    def _prompt_cache(self) -> TunableSetting:
        """The cache fills as it is used, so it is offered no more than the machine can spare. -1 is no limit."""
        now = -1 if self._value("cache-ram") == "-1" else whole(self._value("cache-ram"), 0)
        steps = doublings(1024, self._spare_bytes / _MIB)[-1:] if now >= 0 else []
        values = around(now, (step for step in steps if step > now))
        return TunableSetting(self._key("cache-ram"), now, values, {"cache": HIGHER}, needs_hint=True)

    def _cache_type(self, name: str) -> TunableSetting:
        now = self._value(name)
        values: list[JsonValue] = [*(_QUANTISED[: _QUANTISED.index(now)] if now in _QUANTISED else _QUANTISED), now]
        return TunableSetting(self._key(name), now, values, {"decode": LOWER}, trades_quality=True)

    def _launch(self, changed: dict[str, JsonValue]) -> CandidateLaunch:
        def value(name: str) -> JsonValue:
            return changed.get(self._key(name), self._value(name))

        layout = self._lay_out(changed)
        batch, micro_batch = whole(value("batch-size"), 2048), whole(value("ubatch-size"), 512)
        if micro_batch >= batch and changed:  # the server lowers it by itself, so it is written only where it must be
            micro_batch, key, before = batch, self._key("ubatch-size"), whole(self._value("ubatch-size"), 512)
            changed.pop(key, None)
            if (before < batch or (before > batch and "ubatch-size" in self._on_line)) and not self._is_fixed(key):
                changed[key] = batch
        flash = value("flash-attn") == "auto" or is_on(value("flash-attn"))
        refusal = too_small(layout, self._layout, self._demand)
        if batch < layout.slots:
            refusal = f"a batch of {batch} cannot hold a token for each of {layout.slots} slots"
        if not flash and str(value("cache-type-v")).startswith(("q", "iq")):
            refusal = "a quantised V cache needs flash attention"
        memory_bytes = self._model and (
            self._model.weights_bytes
            + self._model.cache_bytes(layout.context, value("cache-type-k"), value("cache-type-v"))
            + self._model.compute_bytes(micro_batch, 0 if flash else layout.slot_context)
        )
        return CandidateLaunch(changed, layout.slot_context, memory_bytes, refusal)

    def _lay_out(self, changed: dict[str, JsonValue]) -> SlotLayout:
        """Also writes it into `changed`. Naming the slots turns their sharing off, so it is named with them."""
        base, keys = self._layout, [self._key(name) for name in _LAYOUT_FLAGS]
        slots_key, context_key, shared_key = keys
        slots, stays_shared = whole(changed.get(slots_key), base.slots), base.shared
        if slots != base.slots and self._is_fixed(shared_key):
            stays_shared = is_on(self._chosen("kv-unified"))
        shared = is_on(changed.pop(shared_key, stays_shared)) and slots > 1
        layout = SlotLayout(slots, whole(changed.get(context_key), base.context), shared)
        if context_key not in (*self._given, *self._written):
            layout = with_room(layout, base, self._demand)
        if not layout.divides_like(base):
            one_is_no_choice = slots == 1 and "kv-unified" in self._known and self._known["parallel"].default == "1"
            wanted = (slots, layout.context, shared or one_is_no_choice)
            chosen = (
                whole(self._chosen("parallel"), 0),
                whole(self._chosen("ctx-size"), 0),
                # That sharing ends is written too, so that the overrides, taken as a choice, give the same launch.
                is_on(self._chosen("kv-unified")) or (base.shared and not shared and slots > 1),
            )
            for key, value, before in zip(keys, wanted, chosen, strict=True):
                if value != before and not self._is_fixed(key):
                    changed[key] = value
        return layout
