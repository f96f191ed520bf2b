"""Filler for prompts: words that are one token each, so that a count of words is a count of tokens."""

from collections.abc import Sequence
from itertools import cycle, islice
from random import Random

LEAD = "a"  # templates treat a prompt's first word differently from the rest, so it is always the same one
OWN_WORDS = 4  # enough to tell any two prompts apart

_COMMON = """
the of and to in is it you that he was for on are with as his they be at one have this from or had by but some what
there we can out other were all your when up use word how said an each she which do their time if will way about many
then them would write like so these her long make thing see him two has look more day could go come did my sound no
most number who over know water than call first people may down side been now find any new work part take get place
made live where after back little only round man year came show every good me give our under name very through just
form much great think say help low line before turn cause same mean move right boy old too does tell set three want
air well also play small end put home read hand port large add even land here must big high such follow act why ask
men change went light kind off need house picture try us again animal point mother world near build self earth father
"""
COMMON = [f" {word}" for word in _COMMON.split()]
SYLLABLES = [f" {first}{second}" for first in "bcdfghjklmnprstvwz" for second in "aeiou"]  # for small vocabularies


class Words:
    def __init__(self, words: Sequence[str]) -> None:
        self._by_byte = list(islice(cycle(words), 256))

    def text(self, count: int, rng: Random) -> str:
        return "".join([self._by_byte[byte] for byte in rng.randbytes(count)])
