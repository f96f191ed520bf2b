"""What the controller and its workers say to each other. No secret is ever part of it."""

from typing import Any

from msgspec import Struct

from slothound.protocol.request import ApiSupport
from slothound.records.types import GapCount, Health, Request
from slothound.scenario.prompts.context_fit import FileFit
from slothound.scenario.prompts.prompt_file import PromptEntry

TO_WORKER = "slothound_order"
TO_CONTROLLER = "slothound_reply"
ORPHANED_AFTER_S = 7  # a worker that has not heard from its controller for this long stops its load, and quits


class PromptCalibration(Struct, frozen=True):
    """What it takes to make a prompt of a given length."""

    words: dict[str, int]  # the tokens of each word of generated text
    overhead_tokens: int = 0  # the template's, around any prompt
    exact: bool = False
    closing_tokens: int = 0  # those of the overhead that follow the prompt, where that is known
    fit: FileFit | None = None  # of the client's prompt file


class AgentSizes(Struct, frozen=True):
    """An agent's session, as it was sized for the server."""

    tools: int
    native_tools: bool
    system_tokens: int
    opening_tokens: int  # what the template and the tool definitions take of them
    call_tokens: int  # what a tool call adds, besides the answer and the result
    result_tokens: int
    most_result_tokens: int
    most_prompt_tokens: int
    compact_at_tokens: int


class ClientShare(Struct, frozen=True):
    """One worker's part of a client: the users, or the arrivals, numbered first, first + step, and so on."""

    first: int
    step: int
    users: int
    traces: int


class Command(Struct, frozen=True, tag=True, kw_only=True):
    """Each is answered with an `Acknowledgement` that has its number."""

    number: int = 0


class Ping(Command, frozen=True):
    """Asks for the worker's clock."""


class AttemptPlan(Command, frozen=True, kw_only=True):
    """Prepares one attempt, and checks that the server can be reached."""

    cell: int
    attempt: int
    scenario: dict[str, Any]
    url: str
    model: str | None
    send_api_key: bool
    certificates: str | None  # the text of `ca_file`
    random_seed: str  # makes the workload reproducible
    seed_base: int  # the request ids are seed_base + index + k × workers
    worker: str
    index: int
    workers: int
    clock_offset_s: float  # added to the worker's clock, it gives the controller's
    clock_error_s: float
    shares: dict[str, ClientShare]
    quota: int | None  # measured requests
    calibrations: dict[str, PromptCalibration]
    prompt_files: dict[str, list[PromptEntry]]  # only those that this worker does not have yet
    left_out: dict[str, list[str]] = {}  # by client: the usual fields that its requests go without
    api_support: dict[str, ApiSupport] = {}  # by client
    agents: dict[str, AgentSizes] = {}  # by client


class StartLoad(Command, frozen=True):
    started_at: float
    window_start_at: float
    window_end_at: float | None
    spawn: bool  # false where Locust's own dispatcher starts the users


class StopLoad(Command, frozen=True):
    """Cuts what is in flight, and sends the last records."""


class Hello(Struct, frozen=True, tag=True):
    """A worker's first message."""

    open_files: int
    has_api_key: bool


class Acknowledgement(Struct, frozen=True, tag=True):
    number: int
    at: float  # on the worker's own clock
    error: str | None = None


class RecordBatch(Struct, tag=True):
    """A worker's records since its last batch."""

    cell: int
    attempt: int
    sequence: int
    ended: list[Request]
    started: list[Request] = []  # still in flight, and not reported before
    reading: list[Request] = []  # in flight, and paced or held up: how far they have got
    health: list[Health] = []
    gaps: list[GapCount] = []
    traces: dict[int, str] = {}  # by request id
    drained: bool = False  # the window is over, and so is every request that it waits for
    finished: bool = False  # no user will send again
    frames: int = 0  # token frames read since the attempt began
    parked: int = 0  # readers that have stalled for good
    error: str | None = None  # a user's own code raised
    waiting: dict[int, float] = {}  # by request id: for how many seconds it has been listening without a token
    longest_prompts: dict[str, int] = {}  # by client: the most tokens sent so far, estimated where nothing counts them
