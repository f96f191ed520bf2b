"""What an adapter gives. Most derive from GenericServer; one that derives from here needs `detected` and `facts`."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from slothound.errors import BadInput
from slothound.protocol.dialects.base import WireMessage
from slothound.protocol.sampling_ids import SamplingIdReader
from slothound.records.server_title import UNKNOWN_SERVER
from slothound.records.types import ServerFacts
from slothound.scenario.target import Server
from slothound.servers.control_client import ControlClient, NoAnswer, Reply, field
from slothound.text import one_line

FactsByModel = dict[str | None, ServerFacts]
SendThroughGateway = Callable[[str | None], int]  # one request for a model; it returns the request id
SlotFields = tuple[int, bool, *tuple[int | None, ...]]  # of a SlotSample, from `slot` on
_MOST_LISTED = 30
# What follows a metric's name: labels, whose quoted values may hold anything, the value, and perhaps a timestamp.
_SAMPLE = re.compile(r'(?:[ \t]*\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}[ \t]*|[ \t]+)(\S+)(?:[ \t]+-?\d+)?\s*')
_MAX_REQUESTS = 1e9


def list_models(control: ControlClient) -> dict[str, dict[str, Any]]:
    listed = control.authorised(control.request("/v1/models")).field("data", list) or []
    return {name: entry for entry in listed if (name := field(entry, "id", str))}


class Gauges(NamedTuple):
    running: int
    queued: int | None  # None where the server has no such gauge


class SleepState(NamedTuple):
    asleep: bool | None = None  # None where it cannot sleep, or does not tell
    command: list[str] | None = None  # of the model's own process, where a router tells it


class Remedies(NamedTuple):
    buffered_leak: str | None = None  # a closed buffered request runs on
    buffered_leak_hint: str | None = None  # the same, in a run's finding
    lost_hang_up: str | None = None  # of a gateway: it does not pass a hang-up on
    context_setting: str | None = None  # what sets the context of a request
    parallel_setting: str | None = None  # what sets how many requests run at once
    thread_exhaustion: str | None = None  # stalled readers take all its HTTP threads
    cache_evicted: str | None = None  # sessions evict each other from its prompt cache
    cache_not_kept: str | None = None  # a next turn is read again, with no other request between
    prefill_freeze: str | None = None  # a long prompt freezes the other streams
    early_retry: str | None = None  # a retry that comes before it has noticed the hang-up is read from its start
    context_overcommit: str | None = None  # requests that each fit its context fail together
    prompt_truncation: str | None = None  # it cuts a prompt that is too long, with no error


@dataclass(frozen=True)
class ServerAdapter:
    control: ControlClient
    models: dict[str, dict[str, Any]]  # the entries of /v1/models, by name
    page: Callable[[str], Reply]  # a GET that is made once, and shared by all the adapters that are tried
    sampling_ids: SamplingIdReader = dataclasses.field(default_factory=SamplingIdReader, compare=False)

    name: ClassVar[str] = UNKNOWN_SERVER  # as its makers write it; run folders keep it, and it chooses the remedies
    is_gateway: ClassVar[bool] = False  # it generates nothing itself
    needs_first_request: ClassVar[bool] = False  # before it tells its version or its context
    no_slots: ClassVar[str] = ""  # the `slots_off` of a server that has no /slots to turn on
    process_name: ClassVar[str] = ""  # any part of it, to narrow the search for the process that listens
    slots_path: ClassVar[str] = ""
    slots_unanswered: ClassVar[str] = ""  # the `slots_off` of a server too busy to tell, which is then asked again
    gauges_path: ClassVar[str] = "/metrics"
    gauge_names: ClassVar[tuple[str, str] | None] = None  # of running and of waiting requests
    prefill_counter_names: ClassVar[tuple[str, str] | None] = None  # of uncached prompt tokens, and of their seconds
    poll_interval_s: ClassVar[tuple[float, float]] = (1.5, 2.0)  # the least and most silence between two polls
    takes_all_fields: ClassVar[bool] = False  # all that slothound adds to a request, so that none need be tried
    lists_own_models: ClassVar[bool] = False  # its list is a backend's, which shows whether a gateway renames them
    needs_model_name: ClassVar[bool] = False
    model_name_hint: ClassVar[str] = ""  # follows the message that asks for a model's name
    remedies: ClassVar[Remedies] = Remedies()

    def detected(self) -> bool:
        raise NotImplementedError

    @staticmethod
    def recognises(facts: ServerFacts) -> bool:
        """Whether the facts in an older folder, which name no server, are this one's."""
        return False

    def version(self, first_answer: Reply) -> str | None:
        """None where it is not told. `first_answer` is empty without `needs_first_request`."""
        return None

    @staticmethod
    def launch_command(server: Server, program: str | None) -> list[str]:
        """Without its host and port, so that two cells that can share a server have equal commands."""
        raise NotImplementedError

    def side_effect(self) -> str | None:
        """A sentence on what the first request changed for the server's other users."""
        return None

    def optional_page(self, path: str) -> Reply:
        """Another server may leave a path that it does not know unanswered."""
        try:
            return self.page(path)
        except NoAnswer:
            return Reply(404, b"")

    def check_api_key(self) -> None:
        """Of the server that is polled. A gateway may guard its other pages with a key that we have no need of."""

    def discover(
        self, models: Sequence[str | None], default: str | None, send: SendThroughGateway | None
    ) -> tuple[ServerFacts, FactsByModel]:
        """The facts of all that is polled, and those of each of `models`, which are the names in requests."""
        facts = self.facts(default)
        return facts, {model: replace(facts, model=model) for model in models}

    def facts(self, model: str | None) -> ServerFacts:
        """With `slots_off` where its slots cannot be read, and `has_metrics` where its gauges can."""
        raise NotImplementedError

    def passive_facts(self) -> ServerFacts:
        """Of what is loaded now. It generates nothing, loads no model and wakes none."""
        return self.facts(self.sole_model())

    def sole_model(self) -> str | None:
        names = self.loaded_models() or list(self.models)
        return names[0] if len(names) == 1 else None

    def sleep_states(self) -> dict[str | None, SleepState]:
        """Of each loaded model, by its name in polls. It asks afresh, and neither wakes one nor keeps it awake."""
        return {None: SleepState()}

    @staticmethod
    def sleeps_after_s(command: Sequence[str]) -> float | None:
        """How long a server that was so started must be left alone to sleep: infinite if never, None if unknown."""
        return None

    def poll_query(self, model: str | None) -> dict[str, str] | None:
        return None

    def read_slots(self, reply: Reply) -> list[SlotFields]:
        """Raises Unreadable. It is needed only where `facts` leaves `slots_off` empty."""
        raise NotImplementedError

    def read_gauges(self, reply: Reply) -> Gauges | None:
        """From a Prometheus page, on which no other metric says whether a server is busy. Each is summed over labels.

        None without a gauge of running requests, or if any value is not a count.
        """
        if not self.gauge_names or reply.status != 200:
            return None
        try:
            running, queued = (_total(reply.body.decode("utf-8", "replace"), name) for name in self.gauge_names)
        except ValueError:
            return None
        return None if running is None else Gauges(running, queued)

    def read_prefill_counters(self, reply: Reply) -> tuple[int, float] | None:
        """From the page of the gauges. None unless it has both."""
        page = reply.body.decode("utf-8", "replace")
        found = [_values(page, name) for name in self.prefill_counter_names or ()]
        if not found or not all(values and 0 <= sum(values) < 2**63 for values in found):
            return None
        return round(sum(found[0])), sum(found[1])

    def request_defaults(self, model: str | None) -> dict[str, float]:
        """Its own top_p, temperature, top_k and ignore_eos. Empty where it does not tell."""
        return {}

    def count_tokens(self, prompt: str | list[WireMessage], model: str | None) -> int | None:
        """As the server will count this text or chat. None where it does not say."""
        return None

    def templated(self, messages: list[WireMessage], model: str | None) -> str | None:
        """The text that its chat template makes. None where it does not say."""
        return None

    def token_pieces(self, text: str, model: str | None) -> list[str]:
        """The text of each of its tokens, in order. Empty where the server does not say."""
        return []

    def loaded_models(self) -> list[str]:
        """Empty where the server does not tell."""
        return []

    def default_model(self, earlier: str | None) -> str | None:
        """A name that the list lacks, for the model that the server was started with."""
        return None

    def display_name(self, model: str | None) -> str | None:
        return model

    def listed_as(self, model: str | None) -> str | None:
        """The name in the list for `model`, which may be an alias."""
        aliased = (name for name, entry in self.models.items() if model in (field(entry, "aliases", list) or ()))
        return model if model in self.models else next(aliased, None)

    def check_offered(self, models: Sequence[str | None]) -> None:
        """Loads nothing. Most servers take names that they do not list."""

    def describe_models(self) -> str:
        names = [one_line(name, 120) for name in list(self.models)[:_MOST_LISTED]]
        more = len(self.models) - len(names)
        return ", ".join(names) + f" and {more} more" * bool(more)

    def cannot_serve(self, model: str | None, why: str) -> BadInput:
        what = f"the model {one_line(model)}" if model else "a request that names no model"
        offer = f" It offers {self.describe_models()}." * bool(self.models)
        way_out = "Name one with --set workload.model=NAME."
        return BadInput(f"{self.control.url} cannot serve {what} ({why}).{offer} {way_out}")


def _values(page: str, name: str) -> list[float]:
    samples = re.findall(rf"^[ \t]*{re.escape(name)}(?![\w:])(.*)", page, re.MULTILINE)
    try:
        return [float(found[1]) if (found := _SAMPLE.fullmatch(sample)) else math.nan for sample in samples]
    except ValueError:
        return [math.nan]


def _total(page: str, name: str) -> int | None:
    values = _values(page, name)
    if not all(0 <= value < _MAX_REQUESTS for value in values):
        raise ValueError(name)
    return sum(map(math.ceil, values)) if values else None
