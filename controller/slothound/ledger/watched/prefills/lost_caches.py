"""Prompts that the server read again, though it had read them before.

Nothing here has a prompt's text, and one prompt that is read in full may just be a new conversation. Two things show
a loss. The log says that a prompt is like one that the server holds, and yet it was read again. Or prompts that are
each read in full grow as a conversation's turns do, as when they evict each other or their first lines change.
"""

import math
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from slothound.ledger.slot_time import Bounded
from slothound.ledger.watched.model import Episode, Source
from slothound.ledger.watched.prefills.requests import PromptSize, WatchedRequest
from slothound.protocol.prompt_cache import MISS_SHARE, MISS_TOKENS, CacheUse

# So many turns are a conversation, if nearly all prompts within that factor of their lengths are turns too.
_TURNS_AND_REACH = {5: 4.0, 8: 1.1}
_LEAST_TOKENS = 3 * MISS_TOKENS
_MOST_NEW_TOKENS, _MOST_NEW_SHARE = 512, 0.25  # that a turn adds, beside the last answer
_LEAST_ANSWER = 32  # tokens; a client may leave out the reasoning
_SESSIONS = 4  # that one client has at a time
_REMEMBERED = 64
_PAUSE_S = 600  # the longest between two turns
_APART_S, _LONGEST_S = 60, 600  # of episodes


@dataclass(eq=False)
class _Turn:
    request: WatchedRequest
    size: PromptSize
    before: "list[_Turn]" = field(default_factory=list)  # its conversation so far, which all its turns share
    use: CacheUse | None = None  # if it follows another, until that is counted

    def follows(self, turn: "_Turn") -> bool:
        added, answer = self.size.tokens - turn.size.tokens, turn.request.output_tokens or 1
        pause_s = self.request.arrived_at - (turn.request.end_at or math.inf)
        most = answer + max(_MOST_NEW_TOKENS, _MOST_NEW_SHARE * turn.size.tokens)
        return min(answer, _LEAST_ANSWER) <= added <= most and -self.request.start_error_s - 0.1 < pause_s < _PAUSE_S

    def stands_out(self, others: "list[_Turn]", turns: int, reach: float) -> bool:
        """Some unrelated prompts grow by chance, but the others of such lengths then do not."""
        low, high = self.before[0].size.tokens / reach, self.size.tokens * reach
        alike = [each for each in others if low <= each.size.tokens <= high]
        return len(self.before) >= turns and sum(len(each.before) < turns - 1 for each in alike) <= len(alike) / 10


class LostCaches:
    def __init__(self) -> None:
        self.ongoing: dict[str | None, Episode] = {}  # by client
        self._ended: list[Episode] = []
        self._turns: deque[_Turn] = deque(maxlen=_REMEMBERED)  # long prompts that were mostly read

    def add(self, request: WatchedRequest) -> None:
        """One that has ended."""
        if not (size := request.size) or not request.first_token_at:
            return
        similar = round(size.tokens * (request.logged.similarity if request.logged else 0))
        if (use := CacheUse.of(size.tokens, similar, size.cached)).missed:
            self._count(request, use, "log", request.client)
        elif size.read >= _LEAST_TOKENS and size.read > size.tokens / 2:
            self._add_turn(_Turn(request, size))
        elif size.cached:  # the prompt that it goes on from was kept, and began no row of losses
            for kept in [each for each in self._turns if abs(size.cached / each.size.tokens - 1) < MISS_SHARE]:
                self._turns.remove(kept)

    def _add_turn(self, turn: _Turn) -> None:
        client = turn.request.client
        own = [each for each in self._turns if client is None or each.request.client in (client, None)]
        latest = [each for each in own[-_SESSIONS:] if each.before[-1] is each and turn.follows(each)]
        if last := max(latest, key=lambda each: each.size.tokens, default=None):
            turn.before = last.before
            turn.use = CacheUse.of(turn.size.tokens, last.size.tokens, turn.size.cached or 0)
        turn.before.append(turn)
        del turn.before[: -max(_TURNS_AND_REACH)]
        self._turns.append(turn)
        if any(turn.stands_out([*own, turn], *rule) for rule in _TURNS_AND_REACH.items()):
            client = next((each.request.client for each in turn.before if each.request.client), None)
            for each in turn.before:
                if each.use and each.use.missed:
                    self._count(each.request, each.use, "lengths", client)
                each.use = None

    def _count(self, request: WatchedRequest, use: CacheUse, evidence: Source, client: str | None) -> None:
        lost_s, end_at = use.lost_prefill_s(request.prefill_s) or 0, request.prefill_end_at or request.start_at
        error_s = 0 if request.timed else request.start_error_s
        cost_s = Bounded(max(0, lost_s - error_s), lost_s, lost_s + error_s)
        sources = tuple(dict.fromkeys((*request.evidence, evidence)))
        new = Episode("lost_cache", request.start_at, end_at, cost_s, client, sources, 1, use.lost_tokens, True)
        if old := self.ongoing.get(client):
            new = replace(
                old,
                end_at=max(old.end_at, end_at),
                cost_s=old.cost_s.plus(cost_s),
                evidence=tuple(dict.fromkeys(old.evidence + sources)),
                requests=old.requests + 1,
                tokens=(old.tokens or 0) + (use.lost_tokens or 0),
            )
        self.ongoing[client] = new

    def take(self, at: float) -> list[Episode]:
        """Those that have ended by then."""
        over = [
            client
            for client, each in self.ongoing.items()
            if at > each.end_at + _APART_S or each.end_at > each.start_at + _LONGEST_S
        ]
        return [replace(self.ongoing.pop(client), ongoing=False) for client in over]
