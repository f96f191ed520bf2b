"""llama-server's command line, and what can be known from it before the launch."""

import math
import os
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from slothound.errors import BadInput
from slothound.records.types import ServerFacts
from slothound.scenario.flags import flag_name, flag_words
from slothound.scenario.target import Server
from slothound.servers.launch.llama_flags import flag_arguments
from slothound.servers.launch.tiny_model import tiny_model
from slothound.text import one_line

API_KEY_VARIABLE = "LLAMA_API_KEY"
# The flags that name a file which shapes its answers or its speed.
_FILE_FLAGS = {
    *("md", "model-draft", "spec-draft-model", "mm", "mmproj"),
    *("lora", "lora-scaled", "control-vector", "control-vector-scaled"),
    *("chat-template-file", "grammar-file", "jf", "json-schema-file"),
}
FLAG_VARIABLES = "LLAMA_ARG_"  # the prefix of those that it reads as flags
CONTEXT_STEP = 256


def _find_program(server: Server, default: str | None) -> str:
    given = server.binary or default
    if found := shutil.which(given or "llama-server"):
        return found
    if given:
        place = "server.binary" if server.binary else "--llama-server"
        raise BadInput(f"{place}: {one_line(given)} is not a program that can be run. Give llama-server's path.")
    raise BadInput(
        "llama-server is not on PATH. Install it (on a Mac: brew install llama.cpp), name it with --llama-server PATH, "
        "attach to a running one with --url, or try the simulator with --sim."
    )


def _given(server: Server) -> set[str]:
    """The names of the flags that the scenario sets. One that is switched off has `no-` before it."""
    names = {flag_name(word) for word in server.args if word.startswith("-")}
    for name, value in server.flags.items():
        if value is not None:
            is_off = str(value).lower() in ("false", "no", "off")
            names.add(f"no-{flag_name(name)}".removeprefix("no-no-") if is_off else flag_name(name))
    return names


def shows_slots(server: Server) -> bool:
    return "no-slots" not in _given(server)


def command(server: Server, program: str | None) -> list[str]:
    argv, given = [_find_program(server, program)], _given(server)
    if server.hf:
        argv += ["-hf", server.hf]
    elif server.model == "tiny":
        argv += ["-m", str(tiny_model())]
        argv += [] if given & {"t", "threads"} else ["--threads", "1"]  # more only slow it down
        # On a GPU it would finish any answer that fits a slot before a poll could see it.
        argv += [] if given & {"ngl", "gpu-layers", "n-gpu-layers"} else ["--n-gpu-layers", "0"]
    elif Path(str(server.model)).is_file():
        argv += ["-m", str(server.model)]
    else:
        raise BadInput(f"The model {one_line(str(server.model))} is not a file. Give a .gguf file, or `tiny`.")
    timeout = server.timeout and math.ceil(server.timeout)
    for flag, value in (("--parallel", server.parallel), ("--ctx-size", server.ctx_size), ("--timeout", timeout)):
        argv += [flag, str(value)] if value else []
    argv += [f"--{page}" for page in ("metrics", "slots") if not given & {page, f"no-{page}"}]
    return [*argv, *flag_arguments(argv[0], server.flags, server.args), *server.args]


def input_files(server: Server) -> Iterator[str]:
    if server.model and server.model != "tiny":
        yield server.model
    if server.binary and (program := shutil.which(server.binary)):
        yield program
    for flag, value in pairwise([*flag_words(server.flags), *server.args]):
        if flag.startswith("-") and flag_name(flag) in _FILE_FLAGS:  # FILE or FILE:SCALE, or several with commas
            yield from (each.rpartition(":")[0] or each for each in value.split(","))


def args_set_capacity(server: Server) -> bool:
    return bool(_given(server) & {"np", "parallel", "c", "ctx-size"})


def shares_context(server: Server) -> bool:
    """Whether the slots draw on one context, all of which each of them reports. Of a `command` that is not known."""
    given, variables = (
        _given(server),
        {name for name, value in {**os.environ, **server.env}.items() if value is not None},
    )
    counted = server.parallel or given & {"np", "parallel"} or "LLAMA_ARG_N_PARALLEL" in variables
    unified = given & {"kvu", "kv-unified"} or "LLAMA_ARG_KV_UNIFIED" in variables
    return not server.command and bool(unified or not counted)


def expected_facts(server: Server, *, simulated: bool) -> ServerFacts | None:
    """The most context that a slot of a server not yet launched can have: llama-server rounds it up."""
    if server.url or server.command or not server.ctx_size:
        return None
    slots = 1 if shares_context(server) else server.parallel or 1
    step = 1 if simulated else CONTEXT_STEP
    padded = math.ceil(server.ctx_size / step) * step
    return ServerFacts("", slots=slots, slot_context=math.ceil(padded // slots / step) * step)
