"""A run's advice for a leak names only what the server at hand has."""

import pytest

from slothound.records.types import ServerFacts
from slothound.servers.remedies import for_lost_hang_up

WORDS = {"llama-server", "cancel_on_disconnect", "client stream", "--monitor-url"}


@pytest.mark.parametrize(
    ("name", "gateway", "stream", "named"),
    [
        ("llama-server", None, False, {"llama-server", "client stream"}),
        ("mlx-lm", None, False, {"client stream"}),
        ("unknown server", None, False, {"client stream"}),
        ("llama-server", "LiteLLM", False, WORDS),
        ("llama-server", "LiteLLM", True, {"cancel_on_disconnect", "--monitor-url"}),
        ("Ollama", "unknown gateway", False, {"client stream", "--monitor-url"}),
    ],
)
def test_the_advice_for_a_leak(name, gateway, stream, named):
    facts = ServerFacts("http://127.0.0.1", name=name, gateway=gateway)
    advice = " ".join(for_lost_hang_up(facts, stream=stream, cured=False))
    assert {word for word in WORDS if word in advice} == named
