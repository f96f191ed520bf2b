import json

import pytest

from slothound.servers.adapters.llama_server import LlamaServer
from slothound.servers.control_client import Reply

ADAPTER = LlamaServer(None, {}, None)
COUNTERS = "llamacpp:prompt_tokens_total {}\nllamacpp:prompt_seconds_total {}\n"


@pytest.mark.parametrize(
    ("page", "counters"),
    [
        (COUNTERS.format("1.2e+10", 4.5), (12_000_000_000, 4.5)),
        *((COUNTERS.format(tokens, 1), None) for tokens in ("nan", "inf", "-1", "many")),
        ("llamacpp:prompt_tokens_total 5\n", None),
    ],
)
def test_the_counters_of_prefills(page, counters):
    assert ADAPTER.read_prefill_counters(Reply(200, page.encode())) == counters


def test_a_slot_in_prefill_shows_its_prompt_and_that_its_count_is_stale():
    slot = {"id": 0, "is_processing": True, "id_task": 7, "next_token": [{"has_next_token": False, "n_decoded": 200}]}
    slot |= {"n_prompt_tokens_processed": 512, "n_prompt_tokens_cache": 30}
    assert ADAPTER.read_slots(Reply(200, json.dumps([slot]).encode())) == [(0, True, None, 7, 200, 512, 30, None, True)]
