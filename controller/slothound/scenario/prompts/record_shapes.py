"""What the records of one file mean: their unit of time, their blocks, and the entry that each makes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from slothound.scenario.base import Invalid
from slothound.scenario.file_options import SECONDS_PER_UNIT
from slothound.scenario.prompts.fields import (
    OUTPUT_LENGTH,
    OUTPUT_LIMIT,
    PROMPT_LENGTH,
    TEXT,
    TIME,
    TURNS,
    Fields,
    fields_of,
    first,
    is_date,
    seconds_of,
    tokens_of,
)
from slothound.scenario.prompts.held_prompts import read_parts, spans_of
from slothound.scenario.prompts.messages import MEDIA, messages_of, tools_of
from slothound.scenario.prompts.prompt_file import PromptEntry, requests_of, shift
from slothound.scenario.prompts.shared_text import LARGEST_BLOCK, BlockSpans, clipped

FAILED = "Left out, as they failed or gave no output"

_SESSIONS, _BAILIAN, _MOONCAKE = "agent sessions", "a Qwen-Bailian trace", "a Mooncake trace"
_SPEND_LOG = "a LiteLLM spend log"
# A file has the first shape whose fields its first record has.
_SHAPES = [
    ("a batch file", {"body", "url"}),
    ("prompts", {"prompt"}),
    ("the trace of a watch", {"prompt_tokens", "lengths_from"}),
    (_SESSIONS, {"requests"}),
    (_BAILIAN, {"chat_id", "input_length"}),
    (_MOONCAKE, {"input_length"}),
    (_MOONCAKE, {"text_input"}),
    ("an Azure trace", {"context_tokens", "generated_tokens"}),
    ("a BurstGPT trace", {"request_tokens", "response_tokens"}),
    (_SPEND_LOG, {"start_time", "prompt_tokens"}),
    ("MT-Bench questions", {"turns"}),
    ("instructions", {"instruction"}),
    ("ShareGPT conversations", {"conversations"}),
]
_BLOCK_TOKENS = {_SESSIONS: 64, _BAILIAN: 16}
_PAUSES = {_SESSIONS: ("think_time", 1), _MOONCAKE: ("delay", SECONDS_PER_UNIT["ms"])}
_USUAL_BLOCK_TOKENS = 512
_DAYS = (43_831, 51_502)  # the years 2020 to 2040, as a spreadsheet numbers their days
_UNIX_S = (1e9, 3e9)
_LEAST_MEAN_GAP_MS = 20  # of times with fractions, which in seconds would be an ordinary trace


def _block_tokens(records: Sequence[Fields], usual: int) -> int:
    """The format's own size, unless the prompts are too short for so many blocks of it."""
    counts = [
        (tokens_of(fields, name), len(fields["hash_ids"]))
        for fields in records
        if isinstance(fields.get("hash_ids"), list) and (name := first(fields, PROMPT_LENGTH))
    ]
    if all(blocks <= -(-tokens // usual) for tokens, blocks in counts if tokens):
        return usual
    powers = (1 << power for power in range(LARGEST_BLOCK.bit_length()))
    sizes = [
        size for size in powers if all(tokens // size <= blocks <= -(-tokens // size) for tokens, blocks in counts)
    ]
    if len(sizes) != 1:
        raise Invalid(
            f"there are too many hash_ids for blocks of {usual} tokens, and the lengths do not show one other size. "
            "Give the entries a field named block_size."
        )
    return sizes[0]


class RecordShape:
    def __init__(
        self, records: Sequence[Fields], time_unit: str | None, blocks: BlockSpans, remarks: Counter[str]
    ) -> None:
        """`records` are the file's first."""
        self._first_records, self._time_unit, self._blocks, self._remarks = records, time_unit, blocks, remarks
        sample = records[0]
        lengths = {str(sample[name]): name for name in PROMPT_LENGTH if name in sample}
        if len(lengths) > 1 and not first(sample, TURNS + TEXT):
            raise Invalid(f"{' and '.join(lengths.values())} each give a prompt's length, and they differ. Keep one.")
        usual = "prompts" if first(sample, TURNS + TEXT) else "lengths"
        self.name = next((name for name, needed in _SHAPES if needed <= sample.keys()), usual)
        self._block_tokens = _BLOCK_TOKENS.get(self.name, _USUAL_BLOCK_TOKENS)
        if "block_size" not in sample:
            self._block_tokens = _block_tokens(records, self._block_tokens)
        self._clock: tuple[bool, float] | None = None  # whether times are dates, and the seconds in a number's unit

    @property
    def description(self) -> str:
        return self.name + " with times in milliseconds" * (self._clock == (False, SECONDS_PER_UNIT["ms"]))

    def time_s(self, fields: Fields) -> float | None:
        if not (name := first(fields, TIME)):
            return None
        dated, unit_s = self._clock = self._clock or (is_date(fields[name]), self._unit_s(name))
        at_s = seconds_of(fields, name, unit_s)
        if dated != is_date(fields[name]):
            raise Invalid("arrival times are numbers in some entries and timestamps in others. Use one form.")
        return at_s

    def _unit_s(self, name: str) -> float:
        if self._time_unit or name.endswith("_ms"):
            return SECONDS_PER_UNIT[self._time_unit or "ms"]
        given = [fields for fields in self._first_records if name in fields and not is_date(fields[name])]
        if not (times := [seconds_of(fields, name) for fields in given]) or str(given[0][name])[-1].isalpha():
            return 1
        if isinstance(given[0][name], str) and _DAYS[0] < times[0] < _DAYS[1] and times[0] % 1:
            raise Invalid(
                f"the first arrival time, {times[0]}, may be seconds or a spreadsheet's date in days. "
                "Save dates as ISO timestamps, or set workload.time_unit to s."
            )
        if name != "timestamp" or self.name != _MOONCAKE or float(str(given[0][name]).split(",")[0]) > 1e11:
            return 1
        crowded = max(times) - min(times) < _LEAST_MEAN_GAP_MS * (len(times) - 1)
        if (crowded and any(time % 1 for time in times)) or _UNIX_S[0] < times[0] < _UNIX_S[1]:
            raise Invalid(
                "these are the fields of a Mooncake trace, which counts milliseconds, but the timestamps look like "
                "seconds. Set workload.time_unit to s or ms."
            )
        return SECONDS_PER_UNIT["ms"]

    def session(self, fields: Fields) -> tuple[Hashable, Hashable] | None:
        """The request that this one follows, and its own name. A log's requests each keep their recorded time."""
        if "chat_id" in fields and self.name == _BAILIAN:
            return str(fields.get("parent_chat_id")), str(fields["chat_id"])
        if "session_id" in fields and self.name == _MOONCAKE:
            return (str(fields["session_id"]),) * 2
        return None

    def entry(self, fields: Fields) -> PromptEntry | None:
        """None for one that is left out. Only its steps have their times yet."""
        if "requests" in fields:
            size = tokens_of(fields, "block_size", 1) if "block_size" in fields else self._block_tokens
            scope = 0 if fields.get("hash_id_scope") == "global" else self._blocks.new_scope()
            return self._session(fields["requests"], size, scope)
        if "turns" in fields and not first(fields, TURNS + TEXT + PROMPT_LENGTH):
            return self._questions(fields)
        return self._request(fields, self._block_tokens, 0)

    def _request(self, fields: Fields, block_tokens: int, scope: int) -> PromptEntry | None:
        text, length = first(fields, TURNS + TEXT), first(fields, PROMPT_LENGTH)
        output = first(fields, OUTPUT_LIMIT + OUTPUT_LENGTH if text else OUTPUT_LENGTH + OUTPUT_LIMIT)
        entry = PromptEntry([], None, None, buffered=fields.get("type") == "n")
        if (pause := _PAUSES.get(self.name)) and pause[0] in fields:
            entry.pause_s = max(0, seconds_of(fields, *pause))
        # A spend log's text is missing, or cut short.
        if length and (not text or self.name == _SPEND_LOG or fields[text] in ("{}", {}, [])):
            entry.prompt_tokens = tokens_of(fields, length)
        elif not text:
            return self._left_out("Left out, as they have no text")
        elif messages := messages_of(fields, self._remarks):
            entry.messages, entry.tools = messages, tools_of(fields)
            entry.continues = text in TEXT
        else:
            return self._left_out("Left out, as they have no user turn")
        if output:
            entry.output_tokens = tokens_of(fields, output, least=int(output in OUTPUT_LIMIT and not length))
        if 0 in (entry.prompt_tokens, entry.output_tokens) or fields.get("status") == "failure":
            return self._left_out(FAILED)
        if str(fields.get("cache_hit")).lower() == "true":
            return self._left_out("Left out, as the gateway answered them from its cache")
        if entry.prompt_tokens and "hash_ids" in fields:
            size = tokens_of(fields, "block_size", 1) if "block_size" in fields else block_tokens
            entry.spans = self._blocks.spans(fields["hash_ids"], size, scope, entry.prompt_tokens)
        elif entry.prompt_tokens and "shared_parts" in fields:
            entry.spans = clipped(spans_of(read_parts(str(fields["shared_parts"]))), 0, entry.prompt_tokens)
        self._remark_on(fields)
        return entry

    def _remark_on(self, fields: Fields) -> None:
        if fields.get("lengths_from") == "estimate":
            self._remarks["With a prompt's length that the watch could only estimate"] += 1
        if "num_images" in fields:
            self._remarks[MEDIA] += tokens_of(fields, "num_images")
        elif isinstance(fields.get("images"), list):
            self._remarks[MEDIA] += len(fields["images"])
        if "body" in fields and (api := str(fields.get("url")).rpartition("/")[2]) in ("embeddings", "rerank", "score"):
            self._remarks[f"Meant for {api}, and sent to workload.endpoint"] += 1

    def _left_out(self, why: str) -> PromptEntry | None:
        self._remarks[why] += 1
        return None

    def _questions(self, fields: Fields) -> PromptEntry | None:
        if not isinstance(fields["turns"], list) or not fields["turns"]:
            raise Invalid("turns must be a list of questions.")
        texts = (turn.get("content", turn.get("text")) if isinstance(turn, dict) else turn for turn in fields["turns"])
        asked = [fields | {"prompt": text} | ({"system": None} if index else {}) for index, text in enumerate(texts)]
        steps = [step for each in asked if (step := self._request(each, 1, 0))]
        return PromptEntry([], None, None, steps=steps) if len(steps) > 1 else next(iter(steps), None)

    def _session(self, records: Any, block_tokens: int, scope: int) -> PromptEntry | None:
        if not isinstance(records, list):
            raise Invalid("requests must be a list.")
        steps: list[PromptEntry] = []
        timed = [(fields, self.time_s(fields)) for fields in map(fields_of, records)]
        for index, (fields, at_s) in enumerate(timed):
            if "requests" in fields:
                step = self._session(fields["requests"], block_tokens, scope)
                if step and (step.at_s or 0) < (at_s or 0) / 2:  # its requests count from its own start
                    shift(step, _sub_agent_start_s(timed, index))
            elif step := self._request(fields, block_tokens, scope):
                step.at_s = at_s
            steps += [step] if step else []
        if all(step.at_s is not None for step in steps):
            steps.sort(key=lambda step: step.at_s or 0)
        return PromptEntry([], None, next(requests_of(steps)).at_s, steps=steps) if steps else None


def _sub_agent_start_s(timed: list[tuple[Fields, float | None]], index: int) -> float:
    """Published sessions date a sub-agent by its end. That shows where it would otherwise outlast the turn after it."""
    fields, at_s = timed[index][0], timed[index][1] or 0
    if "duration_ms" not in fields:
        return at_s
    lasted_s = seconds_of(fields, "duration_ms", SECONDS_PER_UNIT["ms"])
    next_s = next((time for later, time in timed[index:] if "requests" not in later and time is not None), at_s)
    asked_s = max((time or 0 for earlier, time in timed[:index] if "requests" not in earlier), default=0)
    return at_s - lasted_s if at_s + lasted_s > next_s and at_s - lasted_s >= asked_s else at_s
