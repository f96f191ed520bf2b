"""What to do about a failure. docs/audit.md says which of these were measured to work, with the figures."""

from slothound.audit.model import Remedy
from slothound.records.types import ServerFacts

STREAM = "Send stream: true, and assemble the answer in the client"
MAX_TOKENS = Remedy(text="Cap max_tokens: an answer for nobody holds its slot only for that many tokens.")
SLOW_READER = (
    Remedy(
        text="Put a proxy in front that takes the whole stream off the server, as nginx does with its default "
        "proxy_buffering on."
    ),
    Remedy(text="Cap a stream's duration in a proxy, as with Traefik's respondingTimeouts.writeTimeout."),
)
NO_COMPRESSION = Remedy(
    text="Turn compression off for text/event-stream in the proxy. In nginx, take it out of gzip_types."
)
NO_BUFFERING = Remedy(
    text="Find what holds the tokens back, which is not compression: audit the server with no proxy or gateway in "
    "front. If it then passes, turn off that one's response buffering."
)
NEWER_BUILD = Remedy(text="Use a newer llama-server: build 8224 runs out of HTTP threads, and 9222 does not.")
UPGRADE = Remedy(
    text="Upgrade llama.cpp: its server cancels a closed buffered request in builds from October 2026 on. "
    "Then audit it again. If the check still fails, look at any proxy or gateway in front of it."
)
HARM = (
    Remedy(
        text="Upgrade the server, or send its makers report.md: a hang-up must cancel only its own request. "
        "Until then, keep clients from hanging up: give them timeouts that outlast both their wait and their answer."
    ),
)
STUCK = (
    Remedy(
        text="Restart the server: a stuck slot is making no answer that could end, so neither waiting nor a lower "
        "max_tokens frees it. Then upgrade it, or send its makers report.md, since the next hang-up may do the same."
    ),
)
LOST_CAPACITY = (
    Remedy(
        text="Restart the server, or the gateway that limits how many requests run at once: it still counts requests "
        "whose clients have gone. Then upgrade it, or send its makers report.md, since each hang-up costs a place."
    ),
)


def is_llama_server(facts: ServerFacts) -> bool:
    """Only it names a build in /props. That chooses a remedy, and never a verdict."""
    return bool(facts.build or facts.router)


def upgrade(facts: ServerFacts) -> tuple[Remedy, ...]:
    """For a closed buffered request that runs on while a server is busy or polled, or behind its router."""
    return (UPGRADE,) if is_llama_server(facts) else ()
