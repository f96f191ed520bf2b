import pytest

from slothound import formatting


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (formatting.seconds, None, "–"),
        (formatting.seconds, 0.0042, "4.2 ms"),
        (formatting.seconds, 0.9999, "1 s"),
        (formatting.seconds, 1234.5, "1,234 s"),
        (formatting.number, 99.99, "100"),
        (formatting.percent, 0.0001, "<0.1%"),
        (formatting.percent, 0.996, "99.6%"),
        (formatting.percent, 0.31, "31%"),
        (formatting.signed_percent, -0.00001, "+0.0%"),
        (formatting.size, 1_234_000_000, "1.23 GB"),
        (formatting.size, 0, "0 B"),
    ],
)
def test_number_formats(show, value, text):
    assert show(value) == text


def test_only_the_first_letter_is_capitalized():
    assert formatting.capitalized("chat's p95 TTFT") == "Chat's p95 TTFT"
