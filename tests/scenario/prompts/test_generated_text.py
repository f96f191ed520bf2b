"""Generated text: its length is held against real tokenizers, which the code under test only asks about words."""

import json
import re
import urllib.request
from random import Random

import pytest

from slothound.protocol.filler_words import LEAD, OWN_WORDS, Words, assumed_tokens, counted_tokens, vocabulary
from support.components import trained_model
from support.llama import llama
from support.sim import simulator

WORDS = Words(assumed_tokens())


def pieces(url, text):
    body = json.dumps({"content": text, "with_pieces": True}).encode()
    request = urllib.request.Request(f"{url}/tokenize", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as answer:
        return [token["piece"] for token in json.load(answer)["tokens"]]


def assert_exact(url):
    words, lead = Words(counted_tokens(pieces(url, LEAD + "".join(vocabulary())))), len(pieces(url, LEAD))
    for count in (*range(70), 511, 512, 8000):
        joined = LEAD + words.text(count, Random(count)) + words.question(count, Random(-count - 1), long_answer=True)
        assert len(pieces(url, joined)) == lead + 2 * count
    starts = {tuple(pieces(url, LEAD + words.text(30, Random(seed)))[: lead + OWN_WORDS]) for seed in range(200)}
    assert len(starts) == 200


def test_lengths_are_exact_on_the_simulator(tmp_path):
    with simulator(tmp_path) as server:
        assert_exact(server.url)


@pytest.mark.parametrize("model", ["tiny", "trained"])
def test_lengths_are_exact_on_llama_server(tmp_path, model):
    source = ["-m", trained_model()] if model == "trained" else None
    with llama(tmp_path, "-c", 512, "--no-warmup", source=source) as url:
        assert_exact(url)


def test_without_a_tokenizer_each_word_and_mark_is_a_token():
    for count in range(300):
        assert len(re.findall(r"\w+|[.,]", WORDS.text(count, Random(count)))) == count


def test_it_is_made_of_whole_and_varied_sentences():
    text = WORDS.text(3000, Random(1))
    sentences = re.findall(r" [A-Z][a-zA-Z, ]*[a-z]\.", text)
    assert "".join(sentences) == text
    assert 8 < len(text.split()) / len(sentences) < 20
    assert len(set(sentences)) > 0.98 * len(sentences)


def test_a_longer_text_of_the_same_seed_starts_like_the_shorter():
    assert WORDS.text(900, Random(5)).startswith(WORDS.text(500, Random(5))[:1500])


@pytest.mark.parametrize("answer", [[], ["So", " other", " text"], list(LEAD + "".join(vocabulary()))])
def test_pieces_that_are_not_the_vocabulary_or_are_single_letters_are_not_used(answer):
    assert counted_tokens(answer) is None
