"""slothound beside llama-benchy and aiperf, in one run, against one paced server.

The server sends its first token after 200 ms and then 50 a second, 500 in all, on one core. Each tool runs on the
other, with all its processes and its default settings, and sends two requests per stream. CPU per frame is the whole
tree's, less that of an 8-stream run. Give each peer a virtual environment of its own:

    python benchmarks/peers.py --llama-benchy PATH --aiperf PATH --tokenizer FOLDER
"""

import argparse
import csv
import json
import statistics
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from harness import SLOTHOUND, Cost, Server, measure, paced_server, write_scenario

TOKENS, PROMPT_TOKENS, BASELINE_STREAMS = 500, 32, 8
OFFLINE = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "DO_NOT_TRACK": "1"}


@dataclass(frozen=True)
class Result:
    cost: Cost
    mean_ttft_s: float
    errors_s: list[float] | None = None  # of each request's first token, where the tool's records allow that


Tool = Callable[[Server, int, Path], Result]


def slothound(server: Server, streams: int, folder: Path) -> Result:
    workload = {"prompt_tokens": PROMPT_TOKENS, "output_tokens": TOKENS}
    scenario = {"users": streams, "requests": 2 * streams, "workload": workload, "clients": {"chat": {"kind": "fast"}}}
    cost = measure(
        [*SLOTHOUND, "run", write_scenario(folder, scenario), "--url", server.url, "--out", "run"], cwd=folder
    )
    with (folder / "run/requests.csv").open() as file:
        rows = list(csv.DictReader(file))
    written_at = {line["seed"]: line["first_token_at"] for line in server.truth()}
    errors_s = [float(row["first_token_at"]) - written_at[int(row["seed"])] for row in rows]
    return Result(cost, statistics.fmean(float(row["ttft_s"]) for row in rows), errors_s)


def llama_benchy(program: str, tokenizer: Path, server: Server, streams: int, folder: Path) -> Result:
    (folder / "book.txt").write_text("Any long text will do as the source of its prompts. " * 20_000)
    with HTTPServer(("127.0.0.1", 0), partial(_QuietFiles, directory=str(folder))) as books:
        threading.Thread(target=books.serve_forever, daemon=True).start()
        options = f"""--base-url {server.url}/v1 --model m --pp {PROMPT_TOKENS} --tg {TOKENS} --runs 2
            --concurrency {streams} --book-url http://127.0.0.1:{books.server_port}/book.txt --no-warmup
            --skip-coherence --no-adapt-prompt --latency-mode none --format json --save-result out.json"""
        cost = measure(
            [program, "--tokenizer", tokenizer, *options.split()], cwd=folder, env=OFFLINE | {"HOME": str(folder)}
        )
        books.shutdown()
    (result,) = json.loads((folder / "out.json").read_text())["benchmarks"]
    return Result(cost, result["e2e_ttft"]["mean"] / 1000)


def aiperf(program: str, tokenizer: Path, server: Server, streams: int, folder: Path) -> Result:
    options = f"""profile --model m --url {server.url} --endpoint-type chat --streaming --concurrency {streams}
        --request-count {2 * streams} --isl {PROMPT_TOKENS} --osl {TOKENS} --use-server-token-count --ui none
        --no-gpu-telemetry --no-server-metrics"""
    cost = measure([program, *options.split(), "--tokenizer", tokenizer], cwd=folder, env={"DO_NOT_TRACK": "1"})
    result = json.loads(next(folder.rglob("profile_export_aiperf.json")).read_text())
    return Result(cost, result["time_to_first_token"]["avg"] / 1000)


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def report(name: str, tool: Tool, sizes: list[int]) -> dict[int, float]:
    """Prints a row for each size, and returns the CPU per frame."""
    per_frame_s, baseline = {}, None
    for streams in (BASELINE_STREAMS, *sizes):
        with paced_server(parallel=max(sizes)) as server, tempfile.TemporaryDirectory() as folder:
            result = tool(server, streams, Path(folder))
            truth = server.truth()
        frames, cost = sum(line["tokens"] for line in truth), result.cost
        if baseline is None:
            baseline = (cost.cpu_s, frames)
            continue
        per_frame_s[streams] = (cost.cpu_s - baseline[0]) / (frames - baseline[1])
        true_ttft_s = statistics.fmean(line["first_token_at"] - line["received_at"] for line in truth)
        first_s = min(line["received_at"] for line in truth) - cost.started_at
        errors = "–"
        if result.errors_s:
            cuts = statistics.quantiles(map(abs, result.errors_s), n=100)
            errors = f"{cuts[49] * 1000:.2f} / {cuts[98] * 1000:.2f} ms"
        print(
            f"| {name} | {streams:,} | {per_frame_s[streams] * 1e6:.1f} µs "
            f"| {(result.mean_ttft_s - true_ttft_s) * 1000:.1f} ms "
            f"| {errors} | {first_s:.2f} s | {cost.peak_bytes / 1e6:.0f} MB |",
            flush=True,
        )
    return per_frame_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-benchy", metavar="PATH")
    parser.add_argument("--aiperf", metavar="PATH")
    parser.add_argument("--tokenizer", type=Path, metavar="FOLDER", help="a Hugging Face tokenizer, for the peers")
    parser.add_argument("--streams", type=int, nargs="+", default=[256, 1024])
    args = parser.parse_args()
    peers = {"llama-benchy": (llama_benchy, args.llama_benchy), "aiperf": (aiperf, args.aiperf)}
    tools = {name: partial(tool, path, args.tokenizer) for name, (tool, path) in peers.items() if path}
    if tools and not args.tokenizer:
        parser.error("the peers need --tokenizer")
    print(
        "| Tool | Streams | CPU per frame | Mean TTFT over the server's "
        "| First token's stamp, median / p99 | First request after | Memory |"
    )
    print("|---" * 7 + "|")
    ours = report("slothound", slothound, args.streams)
    theirs = {name: report(name, tool, args.streams) for name, tool in tools.items()}
    for name, costs in theirs.items():
        print(
            f"\nslothound's CPU per frame over {name}'s:",
            ", ".join(f"{ours[n] / costs[n]:.2f} at {n:,}" for n in costs),
        )


if __name__ == "__main__":
    main()
