"""What to do about a failure. Each was measured to work: docs/audit.md has the figures, before and after."""

from slothound.audit.model import Remedy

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
NEWER_BUILD = Remedy(text="Use a newer llama-server: build 8224 runs out of HTTP threads, and 9222 does not.")
