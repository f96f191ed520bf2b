"""For each check of long prompts and many requests: a real server that fails it, and the same one with the remedy.

    PYTHONPATH=tests python tests/audit/remedy_pairs.py [WORD ...]

audits the pairs whose names hold one of the words, and prints a Markdown table. It needs the tests' components.
"""

import json
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from audit.audits import audit, nginx
from support.components import trained_model
from support.llama import llama
from support.servers import mlx_lm, ollama, tiny_weights, vllm


class Target(NamedTuple):
    url: str
    log: Path
    options: tuple[str, ...] = ()


class Pair(NamedTuple):
    check: str
    failing: Callable  # of a folder: a context manager that yields a Target
    remedied: Callable


@contextmanager
def llama_with(flags, folder, *, trained=False, options=()):
    with llama(folder, *flags.split(), source=["-m", trained_model()] if trained else None) as url:
        yield Target(url, folder / f"llama-{url.rpartition(':')[2]}.log", options)


@contextmanager
def limited_to(requests, folder):
    """nginx lets so many requests at once through to four slots."""
    with llama_with("-np 4 -c 32768", folder) as server:
        zone = "limit_conn_zone $request_method zone=by_method:64k;"
        with nginx(folder, server.url, f"proxy_buffering off; limit_conn by_method {requests};", zone) as url:
            yield server._replace(url=url)


@contextmanager
def balanced(method, folder):
    """nginx spreads the requests over two servers."""
    with llama_with("-np 1 -c 8192", folder) as one, llama_with("-np 1 -c 8192", folder) as other:
        servers = "".join(f"server {each.url.removeprefix('http://')};" for each in (one, other))
        with nginx(folder, "http://pool", "proxy_buffering off;", f"upstream pool {{ {method} {servers} }}") as url:
            yield one._replace(url=url)


@contextmanager
def ollama_with(folder, *, parameters=None, options=(), **variables):
    with ollama(folder, **variables) as server:
        if parameters:
            body = json.dumps({"model": "smollm2", "from": "smollm2", "parameters": parameters, "stream": False})
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"{server.url}/api/create", body.encode(), timeout=60).close()
        yield Target(server.url, server.log, options)


@contextmanager
def python_server(start, flags, folder):
    with start(folder, *flags.split(), model=tiny_weights(folder, 256, 4)) as server:
        yield Target(server.url, server.log)


def _llama(check, failing, remedied, **keys):
    return Pair(check, partial(llama_with, failing, **keys), partial(llama_with, remedied, **keys))


def _python(check, start, failing, remedied):
    return Pair(check, partial(python_server, start, failing), partial(python_server, start, remedied))


FREEZE, RETRY, CACHE = "prefill-blocks-streams", "retry-during-prefill", "prompt-cache"
_TWO = "-np 2 -c 16384"
_ollama_of_two = partial(ollama_with, OLLAMA_NUM_PARALLEL=2)
_small_ollama = partial(ollama_with, OLLAMA_CONTEXT_LENGTH=512)
_REFUSING = ("--endpoint", "ollama", "--set", "workload.body.truncate=false")
PAIRS = {
    "llama-server: --batch-size 128": _llama(FREEZE, _TWO, f"{_TWO} -b 128", trained=True),
    "llama-server, tiny: --batch-size 128": _llama(FREEZE, "-np 2 -c 32768 -b 16384", "-np 2 -c 32768 -b 128"),
    "Ollama: num_batch 128": Pair(FREEZE, _ollama_of_two, partial(_ollama_of_two, parameters={"num_batch": 128})),
    "mlx-lm: --prefill-step-size 128": _python(FREEZE, mlx_lm, "", "--prefill-step-size 128"),
    "vLLM: --max-num-batched-tokens 128": _python(
        FREEZE, vllm, "--max-num-batched-tokens 8192", "--max-num-batched-tokens 128"
    ),
    "llama-server: --parallel 1": _llama(RETRY, _TWO, "-np 1 -c 8192"),
    "llama-server: id_slot": Pair(
        RETRY, partial(llama_with, _TWO), partial(llama_with, _TWO, options=("--set", "workload.body.id_slot=0"))
    ),
    "llama-server: cache, for retries": _llama(RETRY, "-np 1 -c 8192 --no-cache-prompt", "-np 1 -c 8192"),
    "llama-server: no --no-cache-prompt": _llama(CACHE, f"{_TWO} --no-cache-prompt", _TWO),
    "nginx: ip_hash": Pair(CACHE, partial(balanced, ""), partial(balanced, "ip_hash;")),
    "mlx-lm: --prompt-cache-size": _python(CACHE, mlx_lm, "--prompt-cache-size 0", "--prompt-cache-size 1"),
    "vLLM: --enable-prefix-caching": _python(CACHE, vllm, "--no-enable-prefix-caching", "--enable-prefix-caching"),
    "llama-server: --parallel 4": _llama("context-overcommit", "-c 2048", "-np 4 -c 8192"),
    "Ollama: truncate false": Pair("prompt-truncation", _small_ollama, partial(_small_ollama, options=_REFUSING)),
    "nginx: limit_conn 4": Pair("concurrency", partial(limited_to, 2), partial(limited_to, 4)),
}


def audited(start, folder, *checks):
    """Returns the audit, and the server's log."""
    folder.mkdir()
    with start(folder) as target:
        found = audit(folder / "audit", "--url", target.url, "--disruptive", *target.options, only=checks)
        return found, target.log.read_text()


def main(words):
    print("| Check | Remedy | Before | After |\n|---|---|---|---|")
    for name, (check, *starts) in PAIRS.items():
        if not words or any(word in f"{check} {name}" for word in words):
            with tempfile.TemporaryDirectory() as scratch:
                audits = [audited(start, Path(scratch, str(index)), check)[0] for index, start in enumerate(starts)]
                found = [each.checks[check] if each.code != 2 else sys.exit(each.stderr) for each in audits]
            print("|", " | ".join([check, name, *(f"{each['verdict']}: {each['evidence']}" for each in found)]), "|")
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
