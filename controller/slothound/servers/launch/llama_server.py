"""llama-server's command line, and what can be known from it before the launch."""

import math
import os
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from slothound.errors import BadInput
from slothound.records.types import ServerFacts
from slothound.scenario.target import Server
from slothound.servers.launch.tiny_model import tiny_model
from slothound.text import one_line

API_KEY_VARIABLE = "LLAMA_API_KEY"
# The flags that name a file which shapes its answers or its speed.
_FILE_FLAGS = {
    *("-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj"),
    *("--lora", "--lora-scaled", "--control-vector", "--control-vector-scaled"),
    *("--chat-template-file", "--grammar-file", "-jf", "--json-schema-file"),
}
FLAG_VARIABLES = "LLAMA_ARG_"  # the prefix of those that it reads as flags
_CONTEXT_STEP = 256


def _find_program(given: str | None) -> str:
    if found := shutil.which(given or "llama-server"):
        return found
    if given:
        raise BadInput(f"--llama-server: {one_line(given)} is not a program that can be run.")
    raise BadInput(
        "llama-server is not on PATH. Install it (on a Mac: brew install llama.cpp), name it with --llama-server PATH, "
        "attach to a running one with --url, or try the simulator with --sim."
    )


def command(server: Server, program: str | None) -> list[str]:
    argv = [_find_program(program)]
    if server.hf:
        argv += ["-hf", server.hf]
    elif server.model == "tiny":
        argv += ["-m", str(tiny_model())]
        argv += [] if {"-t", "--threads"} & set(server.args) else ["--threads", "1"]  # more only slow it down
        # On a GPU it would finish any answer that fits a slot before a poll could see it.
        argv += [] if {"-ngl", "--gpu-layers", "--n-gpu-layers"} & set(server.args) else ["--n-gpu-layers", "0"]
    elif Path(str(server.model)).is_file():
        argv += ["-m", str(server.model)]
    else:
        raise BadInput(f"The model {one_line(str(server.model))} is not a file. Give a .gguf file, or `tiny`.")
    timeout = server.timeout and math.ceil(server.timeout)
    for flag, value in (("--parallel", server.parallel), ("--ctx-size", server.ctx_size), ("--timeout", timeout)):
        argv += [flag, str(value)] if value else []
    return [*argv, "--metrics", *([] if "--no-slots" in server.args else ["--slots"]), *server.args]


def input_files(server: Server) -> Iterator[str]:
    if server.model and server.model != "tiny":
        yield server.model
    for flag, value in pairwise(server.args):
        if flag.replace("_", "-") in _FILE_FLAGS:  # its value is FILE or FILE:SCALE, or several with commas
            yield from (each.rpartition(":")[0] or each for each in value.split(","))


def args_set_capacity(server: Server) -> bool:
    return bool({"-np", "--parallel", "-c", "--ctx-size"} & set(server.args))


def shares_context(server: Server) -> bool:
    """Whether the slots draw on one context, all of which each of them reports."""
    flags = set(server.args)
    counted = server.parallel or flags & {"-np", "--parallel"} or "LLAMA_ARG_N_PARALLEL" in os.environ
    return bool(flags & {"-kvu", "--kv-unified"} or "LLAMA_ARG_KV_UNIFIED" in os.environ or not counted)


def expected_facts(server: Server, *, simulated: bool) -> ServerFacts | None:
    """The most context that a slot of a server not yet launched can have: llama-server rounds it up."""
    if server.url or not server.ctx_size:
        return None
    slots = 1 if shares_context(server) else server.parallel or 1
    step = 1 if simulated else _CONTEXT_STEP
    padded = math.ceil(server.ctx_size / step) * step
    return ServerFacts("", slots=slots, slot_context=math.ceil(padded // slots / step) * step)
