from random import Random

import pytest
from pytest import approx

from ledger.watched.prefills.batch_server import PROMPT_TOKEN_S, Asked, BatchServer

SIZED = ["slots metrics", "slots log", "verbose log"]


def turns(prompts, at=3, apart_s=20, **more):
    return [Asked(at + apart_s * turn, prompt, 40, **more) for turn, prompt in enumerate(prompts)]


def losses(asked, sources):
    return [each for each in BatchServer(asked).watched(sources)[0] if each.kind == "lost_cache"]


@pytest.mark.parametrize("sources", ["slots log", "log", "verbose log"])
def test_one_prompt_is_a_loss_if_the_server_says_that_it_holds_most_of_it(sources):
    (loss,) = losses([Asked(3, 1000, cached=100, similarity=0.9, client="agent")], sources)
    assert (loss.client, loss.requests, loss.tokens, "log" in loss.evidence) == ("agent", 1, 800, True)
    assert loss.cost_s.estimate == approx(800 * PROMPT_TOKEN_S, rel=0.02)


@pytest.mark.parametrize("sources", SIZED)
def test_a_conversation_that_is_read_again_on_every_turn_is_a_loss(sources):
    (loss,) = losses(turns([1000, 1100, 1180, 1400, 1460, 1600]), sources)
    assert (loss.requests, loss.tokens) == (5, 1000 + 1100 + 1180 + 1400 + 1460)
    assert "lengths" in loss.evidence


def test_a_prompt_whose_cache_was_kept_is_no_turn_of_a_conversation_that_loses_it():
    kept = [Asked(3, 900, 40), Asked(13, 1000, 40, cached=939)]
    (loss,) = losses(kept + turns(range(1000, 1500, 100), at=23), "log")
    assert loss.requests == 4


@pytest.mark.parametrize("sources", SIZED)
def test_two_conversations_that_evict_each_other_are_a_loss(sources):
    asked = turns(range(600, 1100, 100)) + turns(range(700, 1200, 100), at=13)
    assert sum(loss.requests for loss in losses(asked, sources)) >= 4


@pytest.mark.parametrize("sources", SIZED)
@pytest.mark.parametrize(
    "asked",
    [
        pytest.param(lambda: turns([1000] * 12), id="new conversations of one length"),
        pytest.param(lambda: turns([500, 900, 2000]), id="a few that grow"),
        pytest.param(lambda: turns(range(1000, 1600, 100), apart_s=0.1), id="none waits for the last answer"),
        pytest.param(lambda: turns([2000] * 6, cached=500, similarity=0.25), id="a shared system prompt"),
        pytest.param(
            lambda: [Asked(n / 5, n, 40, cached=n - 100, similarity=1 - 100 / n) for n in range(1000, 2000, 100)],
            id="a cache that works",
        ),
    ],
)
def test_no_loss(sources, asked):
    assert losses(asked(), sources) == []


@pytest.mark.parametrize("widest", [1100, 2000, 6000])
def test_unrelated_prompts_of_random_lengths_are_no_loss(widest):
    rng = Random(widest)
    assert losses(turns([rng.randint(1000, widest) for _ in range(300)], apart_s=30), "log") == []
