"""A coding agent's session."""

import math
from functools import partial
from random import Random

from slothound.clients.conversation import Conversation
from slothound.clients.prompts import Prompt
from slothound.protocol.agent_messages import AgentMessages, Instructions
from slothound.protocol.dialects.base import WireMessage
from slothound.records.types import Rewrite
from slothound.scenario.distributions import draw, draw_length

_SIDE_TOKENS = 16  # of a side request's answer, at most


class AgentSession:
    """Calls a tool at each turn, waits for it and sends all again. Compacts its history when the context fills."""

    _instructions: Instructions
    _system_seed: int
    _task: WireMessage

    def __init__(self, conversation: Conversation) -> None:
        runtime = conversation.runtime
        workload = runtime.client.workload
        assert workload.agent
        self._conversation, self._workload, self._agent = conversation, workload, workload.agent
        self._sizes = sizes = runtime.attempt.plan.agents[runtime.name]
        self._messages = AgentMessages(runtime.prompts.words, sizes.tools, sizes.native_tools, workload.ignore_eos)
        self._text_rng = Random(0)
        self._history: list[WireMessage] = []  # all after the system prompt
        self._tokens = 0  # of the next prompt, from the server's count of the last one
        self._compacted = False

    def run(self) -> None:
        conversation, agent = self._conversation, self._agent
        for turn in range(1, self._workload.turns + 1):
            for _ in range(math.ceil(turn * agent.side_requests) - math.ceil((turn - 1) * agent.side_requests)):
                conversation.beside(self._side_request)
            answer = conversation.ask(self._next_prompt, keep_text=True, rewrite=self._rewrite())
            if answer is None or turn == self._workload.turns:
                return
            conversation.pause(draw(agent.tool_time, conversation.rng))
            self._add_tool_call(answer)
            self._compacted = False
            if self._tokens > self._sizes.compact_at_tokens:
                conversation.beside(self._compact, "summary").join()
                if not self._compacted:
                    return
                conversation.pause(0)

    def _rewrite(self) -> Rewrite | None:
        return "prefix" if self._agent.changing_prefix else "compaction" if self._compacted else None

    def _next_prompt(self, request_id: int) -> Prompt:
        if self._history:
            return self._prompt(self._history, self._conversation.rng, request_id)
        self._begin(request_id)
        return self._prompt(self._history, self._conversation.rng, request_id)._replace(prompt_tokens=self._tokens)

    def _begin(self, request_id: int) -> None:
        sizes, task_tokens = self._sizes, draw_length(self._workload.prompt_tokens, self._conversation.rng)
        self._text_rng = Random(f"session {request_id}")
        self._system_seed = request_id if self._workload.unique else self._conversation.runtime.prompts.text_seed
        own_tokens = sizes.system_tokens - sizes.opening_tokens
        self._instructions = self._messages.instructions(own_tokens, Random(f"system {self._system_seed}"))
        self._task = self._messages.task(task_tokens, self._text_rng)
        self._history, self._tokens = [self._task], sizes.system_tokens + task_tokens

    def _prompt(self, history: list[WireMessage], rng: Random, request_id: int) -> Prompt:
        changing, sizes = self._agent.changing_prefix, self._sizes
        system = self._messages.system(self._instructions, Random(request_id if changing else self._system_seed))
        # `system_tokens` includes the template around the task, which is less than that around a tool call.
        prefixes = [] if changing else [(self._system_seed, max(sizes.system_tokens - sizes.call_tokens, 0))]
        output_tokens = draw_length(self._workload.output_length, rng)
        return Prompt([system, *history], None, output_tokens, self._instructions.tools, prefixes)

    def _add_tool_call(self, answer: str) -> None:
        """A result is cut to the room that is left, as agents cut a long file."""
        conversation, sizes, last = self._conversation, self._sizes, self._conversation.last
        assert last
        answer_tokens = last.output_tokens if last.tokens_counted_by == "server" else last.asked_tokens
        tokens = (last.prompt_tokens or self._tokens) + (answer_tokens or 0) + sizes.call_tokens
        wanted = draw_length(self._agent.tool_result_tokens or sizes.result_tokens, conversation.rng)
        result_tokens = max(min(wanted, sizes.most_result_tokens, sizes.most_prompt_tokens - tokens), 1)
        self._history += self._messages.tool_call(conversation.turn, answer, result_tokens, self._text_rng)
        self._tokens = tokens + result_tokens

    def _compact(self, branch: Conversation) -> None:
        prompt_for = partial(self._prompt, self._messages.asking_for_summary(self._history), branch.rng)
        if (summary := branch.ask(prompt_for, keep_text=True, rewrite=self._rewrite())) is not None:
            self._history = self._messages.compacted(self._task, summary, self._history)
            self._tokens, self._compacted = self._sizes.compact_at_tokens, True

    def _side_request(self, branch: Conversation) -> None:
        def prompt_for(request_id: int) -> Prompt:
            task = self._messages.task(draw_length(self._workload.prompt_tokens, branch.rng), Random(request_id))
            return Prompt([task], None, min(draw_length(self._workload.output_length, branch.rng), _SIDE_TOKENS))

        branch.ask(prompt_for)


def agent_session(conversation: Conversation) -> None:
    AgentSession(conversation).run()
