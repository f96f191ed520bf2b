"""Names the client of a leaked request. Only one that was seen to hang up is ever named.

A connection that closes between two readings shows no process, and after a reset no address. Such a request goes to the
client that fits it, if only one does.
"""

from collections.abc import Sequence

from slothound.ledger.watched.connections import ConnectionTable
from slothound.ledger.watched.episodes import EpisodeList
from slothound.ledger.watched.model import MAX_CLIENTS, OTHER_CLIENTS
from slothound.ledger.watched.stays import ServerObservation, Stay

_REMEMBERED_S = 120


class LeakBlame:
    def __init__(self, episodes: EpisodeList) -> None:
        self._episodes = episodes
        self._hung_up_at: dict[str, float] = {}

    def add(self, table: ConnectionTable, stays: Sequence[Stay], now: ServerObservation) -> None:
        """A connection that is gone has hung up if its request was still in the queue, or is still in its slot."""
        running = {stay.owner: not stay.end for stay in stays}
        for request in (*table.listed, *table.ended):
            if request.hung_up and (request.listed or running.get(request, (request.ahead or 0) > 0)):
                self._hung_up_at.pop(request.client, None)
                self._hung_up_at[request.client] = now.at
        recent = list(self._hung_up_at.items())[-MAX_CLIENTS:]
        self._hung_up_at = {name: at for name, at in recent if at > now.at - _REMEMBERED_S}

    def client_of(self, stay: Stay) -> str | None:
        owner, leaking = stay.owner, [client for kind, client in self._episodes.open if kind == "leak"]
        gone = stay.cancelled or (owner and (owner.held or owner.half_closed or (owner.hung_up and stay.left_at)))
        name = stay.client if gone else None
        name = self._fullest(name, leaking)
        if name is None or name in leaking:
            return name
        if vaguer := [other for other in leaking if self._fullest(other, [*leaking, name]) == name]:
            self._episodes.rename("leak", vaguer[0], name)
        return name if len(leaking) < MAX_CLIENTS or vaguer else OTHER_CLIENTS

    def _fullest(self, name: str | None, leaking: list[str | None]) -> str | None:
        fuller = {other for other in (*leaking, *self._hung_up_at) if _says_more(other, name)}
        fullest = [one for one in fuller if not any(_says_more(other, one) for other in fuller)]
        return fullest[0] if len(fullest) == 1 else name


def _says_more(name: str | None, other: str | None) -> bool:
    return name is not None and name != other and (other is None or name.startswith(f"{other} ("))
