"""Sizes an agent's session to the server: its context, its speed, and what its chat template does with tools."""

from collections.abc import Callable
from typing import NamedTuple

from slothound.control.preflight.agent_probe import AgentProbe, ProbeRefused
from slothound.control.preflight.prompts import DoesNotFit, PromptPreflight
from slothound.errors import BadInput
from slothound.formatting import plural, seconds
from slothound.protocol.dialects.base import Tool, WireMessage
from slothound.protocol.filler_words import OWN_WORDS, Words
from slothound.protocol.prompt_cache import MISS_TOKENS
from slothound.records.worker_messages import AgentSizes
from slothound.scenario.distributions import Lasting, largest, typical
from slothound.scenario.model import Scenario
from slothound.scenario.workload import Workload
from slothound.servers.control_client import Reply
from slothound.servers.field_preflight import id_fields, small_request
from slothound.servers.manager import ReadyServer

_ASSUMED_CONTEXT = 4096
_USABLE_SHARE = 0.95  # of the context: an answer may have more tokens when it is sent back
_SYSTEM_SHARE, _USUAL_SYSTEM_TOKENS = 0.4, 8000
# A server does not tell whether its slots share one context. llama-server's four do, unless it is given --parallel.
_SHARED_SYSTEM_SHARE, _MOST_SHARING_SLOTS = 0.6, 4
_LEAST_LASTING_TOKENS = 2 * MISS_TOKENS  # or losing all of it would not count as a miss
_USUAL_TOOLS = 20
_PROBE_LIMIT_S = 600


class AgentSizer(NamedTuple):
    name: str
    workload: Workload
    probe: AgentProbe
    context: int
    sharing_slots: int  # how many may draw on that one context, for all that we know

    @property
    def most_system_tokens(self) -> int:
        return int(_SYSTEM_SHARE * self.context)

    @property
    def most_lasting_tokens(self) -> int:
        together = int(_SHARED_SYSTEM_SHARE * self.context / self.sharing_slots)
        return min(max(together, _LEAST_LASTING_TOKENS), self.most_system_tokens)

    def sizes(self, prompt_tokens_per_s: float) -> AgentSizes:
        try:
            return self._sizes(prompt_tokens_per_s)
        except ProbeRefused as refusal:
            raise BadInput(
                f"clients.{self.name}: the server refuses an agent's conversation, even with its tools as text "
                f"({refusal}). It needs a model whose template takes a system prompt and several turns."
            ) from None

    def _sizes(self, prompt_tokens_per_s: float) -> AgentSizes:
        agent, probe, native = self.workload.agent, self.probe, self._native_tools()
        assert agent
        system = agent.system_tokens or min(self.most_system_tokens, _USUAL_SYSTEM_TOKENS)
        if isinstance(system, Lasting):
            wanted = int(float(f"{prompt_tokens_per_s * system.lasting:.2g}"))
            system = min(max(wanted, _LEAST_LASTING_TOKENS), self.most_lasting_tokens)
        tools = agent.tools or min(max(system // 2 // max(probe.tool_tokens(native), 1), 1), _USUAL_TOOLS)
        # Too many to fit are not sent to be counted.
        estimate = probe.opening_tokens(1, native) + (tools - 1) * probe.tool_tokens(native)
        opening = estimate if estimate > self.most_system_tokens * 2 else probe.opening_tokens(tools, native)
        if isinstance(agent.system_tokens, int) and system < opening + OWN_WORDS:
            raise DoesNotFit(
                f"clients.{self.name}: agent.system_tokens is {system:,}, but the template and "
                f"{plural(tools, 'tool definition')} take {opening + OWN_WORDS:,} tokens. "
                "Raise it, or lower agent.tools."
            )
        return self._fitted(max(system, opening + OWN_WORDS), opening, tools, native)

    def _native_tools(self) -> bool:
        assert self.workload.agent
        wanted = self.workload.agent.native_tools
        if wanted and (fault := self.probe.tools_fault()):
            raise BadInput(
                f"clients.{self.name}: agent.native_tools is true, but the server {fault}. Use a model that takes "
                "tools, or remove that key to send them as text."
            )
        return not self.probe.tools_fault() if wanted is None else wanted

    def _fitted(self, system: int, opening: int, tools: int, native: bool) -> AgentSizes:
        """A compacted history holds the task, the summary and one tool call. One more call must fit after it."""
        workload, call = self.workload, self.probe.call_tokens(native)
        assert workload.agent
        task, output = round(largest(workload.prompt_tokens)), round(largest(workload.output_length))
        result = round(typical(workload.agent.tool_result_tokens or max(system // 5, 1)))
        most_prompt = int(_USABLE_SHARE * self.context) - output
        compact_at = most_prompt - (output + call + result)
        most_result = compact_at - (system + task + 2 * output + call)
        if most_result < result:
            needed = round(self.context + (result - most_result) / _USABLE_SHARE) + 1
            raise DoesNotFit(
                f"clients.{self.name}: a system prompt of {system:,} tokens, a task of {task:,}, answers of {output:,} "
                f"and tool results of {result:,} need a context of {needed:,}, but the agent has {self.context:,}. "
                "Lower agent.system_tokens, agent.tool_result_tokens or output_tokens, or give it more context."
            )
        return AgentSizes(tools, native, system, opening, call, result, most_result, most_prompt, compact_at)


class AgentPreflight:
    def __init__(self, prompt_preflight: PromptPreflight, note: Callable[[str], None]) -> None:
        self._prompt_preflight, self._note = prompt_preflight, note
        self._probes: dict[tuple[str, ...], AgentProbe] = {}

    def sizer(self, scenario: Scenario, name: str, ready: ReadyServer) -> AgentSizer:
        workload = scenario.clients[name].workload
        told = ready.facts.command or (workload.agent and workload.agent.context)
        sharing = 1 if told else min(ready.facts_of(workload).slots or 1, _MOST_SHARING_SLOTS)
        return AgentSizer(
            name, workload, self._probe(scenario, name, ready), self.context(scenario, name, ready), sharing
        )

    def context(self, scenario: Scenario, name: str, ready: ReadyServer) -> int:
        workload = scenario.clients[name].workload
        assert workload.agent
        given, of_slot = workload.agent.context, ready.facts_of(workload).slot_context
        if given and of_slot and given > of_slot:
            raise DoesNotFit(
                f"clients.{name}: agent.context is {given:,}, but a slot's context holds {of_slot:,} tokens. Lower it, "
                "or give the server more context for each slot."
            )
        if context := given or self._prompt_preflight.context(scenario, name, ready):
            return context
        self._note(f"The server does not tell its context, so {name} assumes {_ASSUMED_CONTEXT:,}: set agent.context")
        return _ASSUMED_CONTEXT

    def _probe(self, scenario: Scenario, name: str, ready: ReadyServer) -> AgentProbe:
        client = scenario.clients[name]
        workload, model = client.workload, ready.model_of(client.workload)
        without = self._prompt_preflight.fields.omissions(scenario, ready).by_client[name] + id_fields(workload)

        def send(messages: list[WireMessage], tools: list[Tool]) -> Reply:
            return small_request(
                *(ready.front, workload, model, without),
                stream=client.streams,
                messages=messages,
                tools=tools,
                timeout_s=_PROBE_LIMIT_S,
            )

        sent = workload.model_dump_json(include={"endpoint", "body", "headers", "ignore_eos"})
        key = (ready.front.url, scenario.server.model_dump_json(), str(model), sent)
        if key not in self._probes:
            words = Words(self._prompt_preflight.calibrations(scenario, ready)[name].words)
            self._probes[key] = AgentProbe(send, workload.dialect, words, workload.ignore_eos)
        return self._probes[key]

    def sizes(self, scenario: Scenario, name: str, ready: ReadyServer, prompt_tokens_per_s: float) -> AgentSizes:
        """Also says what they are."""
        sizer = self.sizer(scenario, name, ready)
        sizes = sizer.sizes(prompt_tokens_per_s)
        took_s = prompt_tokens_per_s and sizes.system_tokens / prompt_tokens_per_s
        took = f", which the server reads in about {seconds(took_s)}" * bool(took_s)
        self._note(
            f"{name} has a system prompt of {sizes.system_tokens:,} tokens with {plural(sizes.tools, 'tool')}{took}. "
            f"A tool result has about {sizes.result_tokens:,}, and the history is compacted past "
            f"{sizes.compact_at_tokens:,}"
        )
        if sizer.workload.agent and sizer.workload.agent.native_tools is None and not sizes.native_tools:
            self._note(f"The server {sizer.probe.tools_fault()}, so {name} sends its tools and their results as text")
        return sizes
