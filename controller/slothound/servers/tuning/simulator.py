"""The simulator's slots and, where its prefills run in batches, their size."""

from pydantic import JsonValue

from slothound.scenario.flags import flag_name
from slothound.servers.launch.commands import SIMULATED_FLAGS
from slothound.servers.tuning.proposal import FLAGS, Proposal, whole
from slothound.servers.tuning.settings import HIGHER, CandidateLaunch, TunableSetting, around
from slothound.servers.tuning.slots import SlotLayout, batch_setting, slot_tokens, slots_setting, too_small, with_room

_KEYS = {"parallel": "server.parallel", "ctx_size": "server.ctx_size", "batch_size": "server.flags.batch-size"}


class SimulatorProposal(Proposal):
    def _learn(self) -> None:
        facts, given = self._ready.facts, (name for name, value in self._server.flags.items() if value is not None)
        own = {SIMULATED_FLAGS.get(flag_name(name)): FLAGS + name for name in given}
        self._keys = {setting: own.get(setting, key) for setting, key in _KEYS.items()}
        self._layout = SlotLayout(facts.slots or 1, (facts.slots or 1) * (facts.slot_context or 1))

    def own_key(self, key: str) -> str:
        name = flag_name(key.removeprefix(FLAGS).removeprefix("server.").removeprefix("simulator."))
        return self._keys.get(SIMULATED_FLAGS.get(name, "")) or super().own_key(key)

    def _offered(self) -> list[TunableSetting]:
        simulator, layout, demand = self._scenario.simulator, self._layout, self._demand
        offered = [slots_setting(self._keys["parallel"], layout.slots, demand)]
        if batch := whole(self._in_scenario(self._keys["batch_size"]), simulator.batch_size or 0):
            offered.insert(0, batch_setting(self._keys["batch_size"], batch, slot_tokens(layout, demand), demand))
        cached = simulator.host_cache_tokens or 0
        more_cached = around(cached, [4 * max(cached, layout.context)])
        return [
            *offered,
            TunableSetting(self._keys["ctx_size"], layout.context, [layout.context]),
            TunableSetting("simulator.host_cache_tokens", cached, more_cached, {"cache": HIGHER}, needs_hint=True),
        ]

    def _launch(self, changed: dict[str, JsonValue]) -> CandidateLaunch:
        base, slots_key, context_key = self._layout, self._keys["parallel"], self._keys["ctx_size"]
        layout = SlotLayout(whole(changed.get(slots_key), base.slots), whole(changed.get(context_key), base.context))
        if context_key not in self._given and (layout := with_room(layout, base, self._demand)).context != base.context:
            changed[context_key] = layout.context
        return CandidateLaunch(changed, layout.slot_context, refusal=too_small(layout, base, self._demand))
