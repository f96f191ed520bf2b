"""Measures the idle server for some seconds: prefill by prompt length, decode by batch size, and slots.

It needs only whole answers, so it works on every API, and behind a proxy that buffers.
"""

import secrets
from random import Random
from time import monotonic

import gevent

from slothound.analysis.capacity.prediction import WorkloadLengths
from slothound.clients.prompts import Prompts
from slothound.control.preflight.output_sizes import measure_tokens_per_s
from slothound.control.preflight.prompts import PromptPreflight, Tokenizer
from slothound.errors import CannotMeasure
from slothound.protocol.dialects.base import plain_text
from slothound.records.steps import IdleSpeed
from slothound.scenario.distributions import Distribution, Length
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.context_fit import fitted
from slothound.scenario.prompts.prompt_file import requests_of
from slothound.scenario.workload import Workload
from slothound.servers.control_client import NoAnswer, Reply
from slothound.servers.field_preflight import id_fields, small_request
from slothound.servers.manager import ReadyServer

_FIRST_PROMPT, _GROWTH = 64, 4
_LONG_PREFILL_S = 2  # no longer prompt is tried after one that took this long
_CHEAP_S = 0.3  # a prefill this short is timed twice, since noise only ever adds
_BLOCKING = 1.5  # two prefills at once take so many times as long as one, or more, if they take turns
_FITS, _FIT_TRIES = 0.9, 3  # of the limit
_DECODE_S, _FEWEST_TOKENS, _MOST_TOKENS = 0.7, 8, 256
_MOST_TOGETHER = 64
_WAVE_S, _WAVE = 0.4, 1.5  # answers that long, and how much later than the first one those of its wave end
_TIMEOUT_S = 60
_LENGTHS, _FILE_LENGTHS = 1000, 100
_CHARS_A_TOKEN = 4


class SpeedMeter:
    """It asks as the client `name` would. Its methods raise CannotMeasure or ProtocolError."""

    def __init__(self, scenario: Scenario, name: str, ready: ReadyServer, preflight: PromptPreflight) -> None:
        self._ready, self._client = ready, scenario.clients[name]
        own = {"prompts": None, "unique": True, "text_seed": None, "shared_prefix_tokens": 0}
        self._workload = self._client.workload.model_copy(update=own)
        self._calibration = preflight.calibrations(scenario, ready)[name]
        omissions = preflight.fields.omissions(scenario, ready)
        self._without = omissions.by_client[name] + id_fields(self._workload)
        self._most_tokens = min(_MOST_TOKENS, (preflight.context(scenario, name, ready) or 2 * _MOST_TOKENS) // 2)
        self._slots = ready.facts_of(self._workload).slots
        self._prefill: dict[int, float] = {}
        self._server_prefill: dict[int, float] = {}
        self._decode: dict[int, float] = {}
        self._blocks: bool | None = None
        self._has_timings = True

    @property
    def speed(self) -> IdleSpeed:
        prefill, decode, timed = (sorted(each.items()) for each in (self._prefill, self._decode, self._server_prefill))
        return IdleSpeed(self._slots, prefill, decode, self._blocks, timed)

    def alone(self, longest_prompt: int) -> None:
        """Prompts grow until one is as long as that, or slow."""
        self._time_decode(1)  # first, since it may load the model
        tokens = min(_FIRST_PROMPT, longest_prompt)
        while (took_s := self._time_prefill(tokens)) < _LONG_PREFILL_S and tokens < longest_prompt:
            tokens = min(longest_prompt, round(tokens * min(_GROWTH, 1.3 * _LONG_PREFILL_S / took_s)))

    def together(self) -> None:
        if self._slots is None:
            self._slots = self._count_slots()
        most = min(self._slots or _MOST_TOGETHER, _MOST_TOGETHER)
        for size in sorted({round(most**0.5), most} - {1}):
            self._time_decode(size)
        if most > 1:
            tokens = min(self._prefill, key=lambda each: abs(self._prefill[each] - 2 * _CHEAP_S))
            self._blocks = max(self._ask(2, 1, tokens)[1]) > _BLOCKING * self._prefill[tokens]

    def find_fit(self, limit_s: float) -> None:
        """Adds a prompt whose prefill is a little under the limit, if the shortest possible one is."""
        for _ in range(_FIT_TRIES):
            near = [pair for pair in self._prefill.items() if pair[1] > limit_s / 2] or [max(self._prefill.items())]
            tokens = min(tokens * _FITS * limit_s / took_s for tokens, took_s in near)
            if self._time_prefill(max(1, int(float(f"{tokens:.2g}")))) < limit_s:
                return

    def _time_prefill(self, tokens: int) -> float:
        counted, (took_s,), reply = self._ask(1, 1, tokens)
        if took_s < _CHEAP_S:
            took_s = min(took_s, *self._ask(1, 1, tokens)[1])
        if timed_s := self._workload.dialect.read(reply.body)[0].prefill_s:
            self._server_prefill[counted] = round(timed_s, 4)
        self._prefill[counted] = max(round(took_s, 4), self._prefill.get(counted, 0))
        return took_s

    def _time_decode(self, size: int) -> None:
        """By the server's own timings where it gives them, which takes fewer requests and has less noise."""
        dialect, gap_s = self._workload.dialect, max(self._decode.values(), default=None)

        def timed(tokens: int) -> float | None:
            answer, _ = dialect.read(self._ask(size, tokens)[2].body)
            gaps = (answer.output_tokens or 1) - 1
            return answer.decode_s / gaps if answer.decode_s and gaps else None

        if self._has_timings and (gap_s := gap_s or timed(_FEWEST_TOKENS)):
            gap_s = timed(self._tokens_for(_DECODE_S, gap_s))
        if not (self._has_timings and gap_s):
            self._has_timings = False
            gap_s = 1 / measure_tokens_per_s(lambda tokens: self._ask(size, tokens)[2], dialect, self._most_tokens)
        self._decode[size] = max(round(gap_s, 6), 1e-6)

    def _tokens_for(self, length_s: float, gap_s: float) -> int:
        return min(max(_FEWEST_TOKENS, round(length_s / gap_s)), self._most_tokens)

    def _count_slots(self) -> int | None:
        """Equal requests that are sent together end in waves, and the first wave had a slot each."""
        tokens = self._tokens_for(_WAVE_S, self._decode[1])
        for size in (6, 18, _MOST_TOGETHER):
            ends_s = self._ask(size, tokens)[1]
            if (first := sum(each <= _WAVE * min(ends_s) for each in ends_s)) < size:
                return first
        return None

    def _ask(self, size: int, tokens: int, prompt_tokens: int = 1) -> tuple[int, list[float], Reply]:
        """So many requests at once, each with a text of its own. Gives their length, their times, and one answer."""
        workload = self._workload.model_copy(update={"prompt_tokens": prompt_tokens})
        maker, ready = Prompts(workload, self._calibration, [], 1), self._ready
        prompts = [maker.next([], 0, Random(), secrets.randbits(62)) for _ in range(size)]

        def ask(index: int) -> tuple[float, Reply] | NoAnswer:
            began_at = monotonic()
            try:
                reply = small_request(
                    *(ready.front, workload, ready.model_of(workload), self._without),
                    stream=self._client.streams,
                    tokens=tokens,
                    timeout_s=_TIMEOUT_S,
                    messages=prompts[index].messages,
                )
            except NoAnswer as error:
                return error
            return (monotonic() - began_at, reply) if reply.status == 200 else NoAnswer(reply.complaint)

        asking = [gevent.spawn(ask, index) for index in range(size)]
        try:
            results = [each.get() for each in asking]
        finally:
            gevent.killall(asking)
        if errors := [each for each in results if isinstance(each, NoAnswer)]:
            raise CannotMeasure(str(errors[0]))
        answers = [each for each in results if not isinstance(each, NoAnswer)]
        return prompts[0].prompt_tokens or prompt_tokens, [took_s for took_s, _ in answers], answers[0][1]


def workload_lengths(scenario: Scenario, ready: ReadyServer, preflight: PromptPreflight) -> WorkloadLengths:
    """Evenly spread over each client's distributions, or over its file."""
    lengths, rng = {}, Random(0)
    for name, client in scenario.clients.items():
        workload = client.workload
        prompts, outputs = _spread(workload.prompt_tokens), _spread(workload.output_length)
        rng.shuffle(outputs)
        lengths[name] = list(zip(prompts, outputs, strict=True))
        if workload.prompts_key:
            fit = preflight.calibrations(scenario, ready)[name].fit
            entries = list(requests_of(fitted(preflight.prompt_files[workload.prompts_key], workload, fit)))
            entries.sort(key=lambda entry: entry.prompt_tokens or len(plain_text(entry.messages)) / _CHARS_A_TOKEN)
            tokenizer = Tokenizer(ready.adapter, ready.facts_of(workload).model, workload.dialect)
            places = [index * len(entries) // _FILE_LENGTHS for index in range(_FILE_LENGTHS)]
            counts = {
                place: entries[place].prompt_tokens
                or tokenizer.prompt_tokens(entries[place].messages)
                or 1 + len(plain_text(entries[place].messages)) // _CHARS_A_TOKEN
                for place in set(places)
            }
            lengths[name] = [(counts[at], entries[at].output_tokens or rng.choice(outputs)) for at in places]
    return lengths


def _spread(length: Length) -> list[int]:
    if not isinstance(length, Distribution):
        return [length] * _LENGTHS
    if length.dist == "choice":
        values = Random(0).choices(*length.choices(), k=_LENGTHS)
    else:
        values = [length.quantile((index + 0.5) / _LENGTHS) for index in range(_LENGTHS)]
    return [max(1, round(value)) for value in values]


def shares_text(workload: Workload, preflight: PromptPreflight) -> bool:
    """Whether its file has sessions or shared blocks, so that a long prompt may be mostly in the cache."""
    return any(entry.steps or entry.spans for entry in preflight.prompt_files.get(workload.prompts_key or "", ()))
