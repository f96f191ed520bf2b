"""Carries a request id where an API drops `seed`: in the last 16 bits of `top_p` and of `temperature`.

A slot shows both as 32-bit floats. Only a field that the scenario leaves to the server is used, and it stays within 2%
of the server's own value. A round value, which is what people write, never carries an id.
"""

import struct
from collections.abc import Mapping
from typing import Any

FIELDS = ("top_p", "temperature")  # the first in use has the id's low bits
SPAN = 2**16
_FLOAT, _BITS = struct.Struct("f"), struct.Struct("I")
_REMEMBERED = 4096


def _bits(value: float) -> int:
    return int(_BITS.unpack(_FLOAT.pack(value))[0])


def _value(bits: int) -> float:
    return float(_FLOAT.unpack(_BITS.pack(bits))[0])


def _carries(value: object) -> bool:
    return isinstance(value, float) and 1e-3 < value < 100 and _bits(value) != _bits(round(value, 4))


def _carrying(default: float, part: int) -> float:
    bits = (_bits(default) - 1) // SPAN * SPAN + part  # so that a top_p of 1 goes down, and not up
    return _value(bits) if _carries(_value(bits)) else _value(bits - SPAN)


class SamplingIds:
    """With both fields it carries any id. With one, it carries an attempt's first 65,536."""

    def __init__(self, server_defaults: Mapping[str, float], given: Mapping[str, Any], first_id: int) -> None:
        usable = {
            name: value for name in FIELDS if name not in given and 0.01 <= (value := server_defaults.get(name, 0)) < 99
        }
        if usable.get("top_p", 0) >= 1 and given.get("top_k", server_defaults.get("top_k", 0)) in (0, -1):
            del usable["top_p"]  # below 1, it would make the server sort its whole vocabulary for each token
        self._defaults = {} if any(_carries(given.get(name)) for name in FIELDS) else usable
        self._ids = range(first_id, first_id + SPAN ** len(self._defaults)) if self._defaults else range(0)

    def carries(self, request_id: int) -> bool:
        return request_id in self._ids

    def fields(self, request_id: int) -> dict[str, float]:
        parts = zip(self._defaults.items(), (request_id % SPAN, request_id // SPAN), strict=False)
        return {name: _carrying(default, part) for (name, default), part in parts if self.carries(request_id)}


class SamplingIdReader:
    """Reads ids back from slots. One field holds only an id's low bits, and the attempt's first id gives the rest."""

    def __init__(self) -> None:
        self.default_seeds: set[int | None] = {2**32 - 1}  # what a slot shows for a request with no seed
        self._first_id: int | None = None
        self._completed: dict[tuple[int | None, int], int | None] = {}  # an idle slot shows its task for ever

    def expect(self, first_id: int) -> None:
        self._first_id, self._completed = first_id, dict(list(self._completed.items())[-_REMEMBERED:])

    def read(self, task: int | None, top_p: float | None, temperature: float | None) -> int | None:
        parts = [_bits(value) % SPAN for value in (top_p, temperature) if value and _carries(value)]
        if len(parts) != 1:
            return parts[0] + SPAN * parts[1] if parts else None
        first = self._first_id
        return self._completed.setdefault((task, parts[0]), first and first + (parts[0] - first) % SPAN)
