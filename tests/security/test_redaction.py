"""No part of a secret survives, in any spelling, and ordinary text does."""

import base64
import html
import json
import random
import string
from urllib.parse import quote, quote_plus

import pytest

from slothound.security.redaction import Secret, without

LONG = "sk-proj-" + "".join(random.Random(1).choices(string.ascii_letters + string.digits + "-_", k=156))
AWKWARD = "Zq8/Lm+4&Tx\"7\\Vb<2>Kd='9/wR3+pN5%2Fj6=="
LOWER = "".join(random.Random(2).choices(string.ascii_lowercase, k=40))
HEX = random.Random(3).randbytes(16).hex()

SPELLINGS = {
    "itself": lambda key: key,
    "upper case": str.upper,
    "JSON": lambda key: json.dumps(key)[1:-1],
    "JSON with slashes": lambda key: json.dumps(key)[1:-1].replace("/", "\\/"),
    "JSON in JSON": lambda key: json.dumps(json.dumps(key)[1:-1].replace("/", "\\/"))[1:-1],
    "JSON by code": lambda key: "".join(f"\\u{ord(char):04x}" for char in key),
    "repr": lambda key: repr(key.encode())[2:-1],
    "URL": lambda key: quote(key, safe=""),
    "URL twice": lambda key: quote(quote_plus(key), safe=""),
    "HTML": html.escape,
    "HTML by code": lambda key: "".join(char if char.isalnum() else f"&#x{ord(char):X};" for char in key),
    "HTML in JSON": lambda key: json.dumps(html.escape(key))[1:-1].replace("&", "\\u0026"),
    "base64": lambda key: base64.b64encode(key.encode()).decode(),
    "base64 for a URL": lambda key: quote(base64.b64encode(key.encode())),
    "hexadecimal": lambda key: key.encode().hex(),
}


def clean(key, text):
    return without([Secret(key)], text)


@pytest.mark.parametrize("key", [LONG, AWKWARD, LOWER, HEX, "hunter2"], ids=len)
def test_a_key_goes_in_every_spelling(key):
    found = {name: clean(key, f"got {spell(key)} from you") for name, spell in SPELLINGS.items()}
    assert found == dict.fromkeys(SPELLINGS, "got [secret] from you")


@pytest.mark.parametrize("before", ["Bearer ", "me:", "user:"])
def test_base64_is_found_whatever_precedes_the_key(before):
    encoded = base64.b64encode(f"{before}{LONG}".encode()).decode()
    left = clean(LONG, encoded).removesuffix("[secret]")
    assert encoded.startswith(left)
    assert len(left) <= len(before) * 4 // 3 + 1


@pytest.mark.parametrize("key", [LONG, LOWER, HEX], ids=len)
def test_a_key_that_was_cut_or_masked_goes(key):
    for part in (key[:20], key[-12:], key[10:26]):
        assert clean(key, f"got {part} from you") == "got [secret] from you"
    assert clean(key, f"Incorrect: {key[:6]}...{key[-4:]}.") == "Incorrect: [secret]...[secret]."
    assert clean(key, f"Incorrect: {key[:3]}******{key[-3:]}") == "Incorrect: [secret]******[secret]"
    assert clean(key, f"srv init: api_keys: ****{key[-4:]}") == "srv init: api_keys: ****[secret]"
    assert clean(key, f"the one ending in {key[-4:]} expired") == "the one ending in [secret] expired"


@pytest.mark.parametrize("key", ["a", "1", "key", "test", "model", "length", "server", "my-server-token-2024", LONG])
def test_ordinary_text_stays(key):
    for text in (
        "HTTP 400: the request exceeds the context length of a test model, 1 of 2024 tokens",
        "the server wants a valid API key (loading model...)",
        "length",
        "latest-model-1.gguf at http://127.0.0.1:8080/a, 100% & more",
    ):
        assert clean(key, text) == text


@pytest.mark.parametrize("key", ["a", "test", "secret"])
def test_a_common_word_goes_where_it_stands_as_the_key(key):
    for form in ("Invalid API key: {}", "got Bearer {}", '"api_key": "{}"', "api_keys: ****{}", "no token '{}' here"):
        once = clean(key, form.format(key))
        assert once == form.format("[secret]")
        assert clean(key, once) == once


def test_a_rare_word_goes_wherever_it_stands_alone():
    assert clean("refuse", "connection refused for refuse") == "connection refused for [secret]"


def test_the_user_and_password_of_any_url_go():
    assert without([], "via https://ann:pa55@proxy:3128/x, mail a@b") == "via https://[secret]@proxy:3128/x, mail a@b"
    assert without([], r"http:\/\/ann:pa55@proxy") == r"http:\/\/[secret]@proxy"
