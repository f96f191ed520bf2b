"""The simulator's tokenizer and chat template: a token is a word with the whitespace that leads it.

A token is its own text everywhere but in /tokenize and /detokenize, so serving prompts never grows the vocabulary.
"""

import re
from collections.abc import Iterable

BOS = "<s>"
ANSWER_WORDS = (" la", " me", " ni", " to")  # few, so that 1,500 streams' frames stay in the CPU's cache
FIRST_ANSWER_TOKEN = 2  # the id of ANSWER_WORDS[0], after <unk> and BOS
MAX_VOCABULARY = 1_000_000

_PIECE = re.compile(r"\s*\S+|\s+")


def split(text: str, *, bos: bool) -> list[str]:
    return [BOS] * bos + _PIECE.findall(text)


def chat_prompt(turns: Iterable[tuple[str, str]]) -> str:
    """One token for each role. An answer that is sent back splits as it was generated, so it hits the prompt cache."""
    return "".join(f"<|{role}|> {text.strip()}".rstrip() + "\n" for role, text in turns) + "<|assistant|>"


class Vocabulary:
    """Numbers pieces as it meets them. Once it is full, new ones all get the unknown token's id."""

    def __init__(self) -> None:
        self._pieces = ["<unk>", BOS, *ANSWER_WORDS]
        self._ids = {piece: token for token, piece in enumerate(self._pieces)}

    def token(self, piece: str) -> int:
        if piece not in self._ids and len(self._pieces) < MAX_VOCABULARY:
            self._ids[piece] = len(self._pieces)
            self._pieces.append(piece)
        return self._ids.get(piece, 0)

    def piece(self, token: int) -> str:
        return self._pieces[token] if 0 <= token < len(self._pieces) else f" t{token}"
