"""What to do about a failure. docs/audit.md says which of these were measured to work, with the figures."""

from slothound.audit.model import Remedy
from slothound.records.types import ServerFacts
from slothound.servers.adapters import ADAPTERS, gateway_remedies_for, remedies_for
from slothound.servers.adapters.base import ServerAdapter

MAX_TOKENS = Remedy("Cap max_tokens: an answer for nobody holds its slot only for that many tokens.")
PASS_ON = (
    "Make the proxy or gateway close its request to the server when its client closes. In nginx, that is "
    "proxy_ignore_client_abort off."
)
SLOW_READER = (
    Remedy(
        "Put a proxy in front that takes the whole stream off the server, as nginx does with its default "
        "proxy_buffering on."
    ),
    Remedy("Cap a stream's duration in a proxy, as with Traefik's respondingTimeouts.writeTimeout."),
)
NO_COMPRESSION = Remedy("Turn compression off for text/event-stream in the proxy. In nginx, take it out of gzip_types.")
NO_BUFFERING = Remedy(
    "Find what holds the tokens back, which is not compression: audit the server with no proxy or gateway in "
    "front. If it then passes, turn off that one's response buffering."
)
FOR_FAULT = {
    "harm": Remedy(
        "Upgrade the server, or send its makers report.md: a hang-up must cancel only its own request. "
        "Until then, keep clients from hanging up: give them timeouts that outlast both their wait and their answer."
    ),
    "stuck": Remedy(
        "Restart the server: a stuck slot is making no answer that could end, so neither waiting nor a lower "
        "max_tokens frees it. Then upgrade it, or send its makers report.md, since the next hang-up may do the same."
    ),
    "lost_capacity": Remedy(
        "Restart the server, or the gateway that limits how many requests run at once: it still counts requests "
        "whose clients have gone. Then upgrade it, or send its makers report.md, since each hang-up costs a place."
    ),
}


class StreamInstead(Remedy, frozen=True):
    """One remedy in a report, whatever each check measured of it."""


def streaming(streamed: str | None = None, *, leaks_too: bool = False) -> tuple[Remedy, ...]:
    """`streamed` is what became of the same request as a stream, if that was measured."""
    proof = f" Measured on this server: the same request, streamed, {streamed}." if streamed else ""
    text = f"Send stream: true, and assemble the answer in the client.{proof}"
    return (MAX_TOKENS,) if leaks_too else (StreamInstead(text=text, measured_here=bool(streamed)), MAX_TOKENS)


def upgrade(facts: ServerFacts) -> tuple[Remedy, ...]:
    """For a closed buffered request that runs on while a server is busy or polled, or behind its router."""
    return (Remedy(text),) if (text := remedies_for(facts).buffered_leak) else ()


def context_setting(facts: ServerFacts) -> str:
    """Ends a sentence that asks for more context. An older folder names no server, and keeps its sentence."""
    return f", with {name}" if facts.name and (name := remedies_for(facts).context_setting) else ""


def parallel_setting(facts: ServerFacts) -> str:
    return f", with {name}" if facts.name and (name := remedies_for(facts).parallel_setting) else ""


def for_front(facts: ServerFacts) -> Remedy:
    """For a gateway or proxy that does not pass a hang-up on."""
    return Remedy(gateway_remedies_for(facts).lost_hang_up or PASS_ON)


def front_name(facts: ServerFacts) -> str:
    return _known(facts.gateway) or f"the {'gateway' if facts.gateway else 'proxy'}"


def server_name(facts: ServerFacts) -> str:
    return _known(facts.name) or "the server behind it"


def _known(name: str | None) -> str | None:
    return name if name in {adapter.name for adapter in ADAPTERS} - {ServerAdapter.name} else None


def for_exhausted_threads(facts: ServerFacts) -> tuple[Remedy, ...]:
    return (Remedy(text),) if (text := remedies_for(facts).thread_exhaustion) else SLOW_READER
