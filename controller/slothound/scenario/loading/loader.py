"""A scenario file, with the command line's keys over it, as a sweep. Every failure is a BadInput."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from pydantic_core import to_jsonable_python

from slothound.errors import BadInput
from slothound.scenario.base import suggestion
from slothound.scenario.loading.keys import KeyLocations, resolve_files
from slothound.scenario.loading.overrides import ScenarioDraft, parse_override
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.loading.yaml_text import parse
from slothound.scenario.prompts.implied_scenario import implied_scenario, is_workload_file
from slothound.scenario.target import LAUNCH_KEYS
from slothound.shipped_files import shipped
from slothound.text import one_line

MAX_FILE_BYTES = 1_000_000


def shipped_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("scenarios").glob("*.yaml"))}


def load(
    name_or_path: str, overrides: Sequence[str] = (), target: Mapping[str, object] = MappingProxyType({})
) -> Sweep:
    """`overrides` are KEY=VALUE texts. `target` holds dotted keys, such as server.url, and has the last word."""
    draft = _read(name_or_path)
    for text in overrides:
        draft.set(*parse_override(text), "--set")
    if target.get("server.url"):
        _refuse_launch_axes(draft)
    # Nulls go first, or a null target would clear the one that is given beside it.
    for key, value in sorted(target.items(), key=lambda item: item[1] is not None):
        draft.set(key, to_jsonable_python(value), "command line", exclusive=True)
    sweep = Sweep.from_document(draft.document, draft.source)
    refuse_unused_model(sweep, target)
    return sweep


def refuse_unused_model(sweep: Sweep, target: Mapping[str, object]) -> None:
    for key in ("model", "hf"):
        if target.get(f"server.{key}") and not any(cell.scenario.server.heeds(key) for cell in sweep.cells):
            text = f"does not use ${{{key}}}, so --{key} would change nothing. Leave one of the two out."
            raise sweep.source.error(("server", "command"), text)


def _refuse_launch_axes(draft: ScenarioDraft) -> None:
    for key in axes if isinstance(axes := draft.document.get("sweep"), dict) else ():
        block, name, *_ = *str(key).split("."), ""
        if block == "server" and name in LAUNCH_KEYS:
            raise draft.source.error(
                ("sweep", key),
                "is a launch setting, so against --url every cell would be the same. Launch the server with "
                f"--model or --hf, or drop the axis with --set sweep.{key}=null.",
            )


def _find(name_or_path: str) -> tuple[Path, str]:
    """The file, and what messages call it. A folder does not hide a shipped scenario: it may be that one's results."""
    path, label = Path(name_or_path), one_line(name_or_path)
    if path.exists() and not path.is_dir():
        return path, label
    names = shipped_scenarios()
    if found := names.get(name_or_path.removesuffix(".yaml")):
        return found, found.name
    if path.is_dir():
        if is_workload_file(path):
            return path, label
        raise BadInput(f"'{label}' is a folder. Name a scenario file, or a shipped scenario: {', '.join(names)}.")
    nearby = [str(each) for each in sorted(path.parent.glob("*.y*ml"))[:50]]
    advice = suggestion(name_or_path, nearby if nearby and path.parent != Path() else [*names, *nearby])
    raise BadInput(one_line(f"{label}: there is no such file or shipped scenario. {advice}", 1000))


def _read(name_or_path: str) -> ScenarioDraft:
    try:
        path, label = _find(name_or_path)
        if is_workload_file(path):
            return ScenarioDraft(implied_scenario(path), KeyLocations(label))
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{one_line(name_or_path)}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{label}: is over {MAX_FILE_BYTES:,} bytes, the limit for a scenario. Is it the right file?")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{label}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    document, lines = parse(text, lambda line: f"{label}:{line}")
    if not isinstance(document, dict):
        state = "is empty" if document is None else "is not a block of `key: value` lines"
        raise BadInput(f"{label}: {state}. The smallest scenario is `clients: {{chat: {{kind: fast}}}}`.")
    source = KeyLocations(label, {key: f"{label}:{line}" for key, line in lines.items()})
    return ScenarioDraft(resolve_files({"name": one_line(path.stem)} | document, (), path.absolute().parent), source)
