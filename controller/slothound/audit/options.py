"""What the user asked of an audit. It is all checked before anything is sent, and kept in run.json."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from slothound.control.probes.pace_clients import PROMPT_TOKENS
from slothound.errors import BadInput
from slothound.protocol.dialects import DIALECTS
from slothound.scenario.base import suggestion
from slothound.scenario.loading.keys import KeyLocations, value_at
from slothound.scenario.loading.loader import refuse_unused_model
from slothound.scenario.loading.overrides import ScenarioDraft, parse_override
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.target import LAUNCH_KEYS
from slothound.scenario.workload import endpoint_name
from slothound.servers.launch.llama_server import args_set_capacity
from slothound.text import one_line

MAX_BASELINE_BYTES = 1_000_000
REVISION = 1
STREAMS, THOROUGH_STREAMS = (3, 9, 17), (3, 9, 17, 65)  # sent at once, until one has to wait
_WORKLOAD_KEYS = ("endpoint", "model", "headers", "body")  # the audit sizes the rest
_TINY = {"parallel": 4, "ctx_size": 65536}  # it is so fast that an old build's default context lasts two seconds


class AuditOptions(Struct, frozen=True):
    checks: list[str]
    thorough: bool = False
    disruptive: bool = False
    baseline: str | None = None
    known: list[str] = []  # what fails in the baseline, as `failure_name` calls it
    shared: bool = False  # others were using the server when the audit began
    named: bool = False  # the checks were named with --only
    hidden_bytes: int = 0  # what a slow reader's socket took in unread, on the machine that ran the audit
    tests_harm: bool = field(default=False, name="looks_for_harm")  # old folders lack the harm and recovery experiments
    revision: int = 0  # of the experiments: an old folder lacks the later ones
    context: int | None = None  # of a request, as the user gave it in place of the server's word
    newer_than_baseline: list[str] = []  # checks that it predates, and whose failures so set no exit code

    @property
    def stream_counts(self) -> tuple[int, ...]:
        return THOROUGH_STREAMS if self.thorough else STREAMS


def selected_checks(only: Sequence[str], ids: Sequence[str]) -> list[str]:
    """In the audit's own order."""
    named = [name for text in only for name in text.replace(",", " ").split()]
    if only and not named:
        raise BadInput(f"--only names no check. The checks are {', '.join(ids)}.")
    for name in named:
        if name not in ids:
            raise BadInput(f"--only: there is no check {one_line(name, 80)!r}. {suggestion(name, ids)}")
    return [name for name in ids if name in named or not named]


class _BaselineCheck(Struct):
    id: str
    verdict: str
    fault: str | None = None


class Baseline(Struct):
    """What is read of an earlier audit.json."""

    checks: list[_BaselineCheck]
    endpoint: str | None = None

    @property
    def failures(self) -> list[str]:
        return [failure_name(check.id, check.fault) for check in self.checks if check.verdict == "fail"]

    def predates(self, ids: Collection[str]) -> bool:
        """Whether it was made before these checks existed. They came together with `endpoint`."""
        return self.endpoint is None and not any(check.id in ids for check in self.checks)


def failure_name(check: str, fault: str | None) -> str:
    """A check that now fails in another way than in the baseline has a new failure."""
    return f"{check}:{fault}" if fault else check


def read_baseline(baseline: Path, endpoint: str) -> Baseline:
    """`baseline` is an audit.json, or the folder that holds it."""
    path = baseline / "audit.json" if baseline.is_dir() else baseline
    place = f"--baseline: {one_line(str(path))}"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BASELINE_BYTES + 1)
        if len(data) > MAX_BASELINE_BYTES:
            raise ValueError(f"it is over {MAX_BASELINE_BYTES:,} bytes")
        found = msgspec.json.decode(data.decode("utf-8-sig"), type=Baseline)
    except OSError as error:
        raise BadInput(f"{place} cannot be read: {error.strerror}. Name an earlier audit's audit.json.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{place} is not an audit's result ({one_line(str(error))}). Name an audit.json.") from None
    if found.endpoint not in (None, endpoint):
        raise BadInput(
            f"{place} went through the {one_line(str(found.endpoint), 40)} API, and this audit through {endpoint}. "
            "A server may cancel on one and leak on another, so keep a baseline for each --endpoint."
        )
    return found


def base_sweep(overrides: Sequence[str], target: Mapping[str, object], *, simulated: bool) -> Sweep:
    """The scenario that every experiment starts from: the target and the request's form, with a stand-in client."""
    document: dict[str, Any] = {
        "name": "audit",
        "server": {"idle_timeout": 180},  # a server that never cancels must first finish what we abandoned
        "workload": {"prompt_tokens": PROMPT_TOKENS, "output_tokens": 16},
        "clients": {"probe": {"kind": "fast"}},
        "drain": 0,
        "traces": 0,
    }
    draft = ScenarioDraft(document, KeyLocations("audit"))
    for key, value in map(parse_override, overrides):
        _check_key(key, simulated=simulated, attached=bool(target.get("server.url")))
        draft.set(key, value, "--set")
    for key, value in target.items():
        draft.set(key, value, "command line", exclusive=True)
    _check_endpoint(value_at(draft.document, ("workload", "endpoint")))
    server = Sweep.from_document(draft.document, draft.source).base.server
    if server.model == "tiny" and not args_set_capacity(server):
        for key, value in _TINY.items():
            if value_at(draft.document, ("server", key)) is None:
                draft.set(f"server.{key}", value, "audit")
    sweep = Sweep.from_document(draft.document, draft.source)
    refuse_unused_model(sweep, target)
    return sweep


def _check_endpoint(given: object) -> None:
    usable = [name for name, dialect in DIALECTS.items() if dialect.generates]
    if given is not None and endpoint_name(given) not in usable:
        raise BadInput(
            f"An audit cannot go through the endpoint {one_line(str(given), 80)!r}. It needs one that writes text: "
            f"{', '.join(usable)}."
        )


def _check_key(key: str, *, simulated: bool, attached: bool) -> None:
    block, name, *_ = *key.split("."), ""
    shown = one_line(key, 120)
    allowed = {"server": bool(name), "simulator": bool(name), "proxy": True, "workload": name in _WORKLOAD_KEYS}
    if not allowed.get(block):
        raise BadInput(
            f"--set: {shown} is not a setting of an audit, which plans and sizes its own experiments. It takes "
            f"server.*, simulator.*, proxy and {', '.join(f'workload.{each}' for each in _WORKLOAD_KEYS)}."
        )
    if block == "simulator" and not simulated:
        raise BadInput(f"--set: {shown} is the simulator's, and would change nothing. Use --sim, or leave it out.")
    if block == "server" and name in LAUNCH_KEYS and attached:
        raise BadInput(f"--set: {shown} is a launch setting, and --url launches nothing. Use --model or --hf.")
