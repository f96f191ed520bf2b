"""The time to a capacity answer: slothound beside guidellm's and aiperf's own searches, and each answer's accuracy.

Each tool gets a simulator of its own with 8 slots, and finds how many users, from 1 to 64 and with no think time, keep
the p95 time to first token under 2 s. Prompts have 300 tokens, and answers 150 ± 50. The true answer comes from long
runs of plain HTTP clients, by the simulator's own log. Give each peer a virtual environment of its own:

    python benchmarks/capacity_peers.py --guidellm PATH --aiperf PATH --tokenizer FOLDER
"""

import argparse
import json
import random
import statistics
import tempfile
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

from harness import SLOTHOUND, Cost, Server, measure, simulator, write_scenario

SERVER = {"profile": "fixed", "parallel": 8}
PROMPT_TOKENS, OUTPUT_TOKENS, OUTPUT_DEVIATION, TARGET_S, MAX_USERS, REQUESTS = 300, 150, 50, 2, 64, 150
LONG_RUN_USERS, LONG_RUN_REQUESTS = (10, 11, 12), 2000
NO_REPORTS = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
Tool = Callable[[Server, Path], tuple[float | None, Cost]]
timed = partial(measure, pin=False, limit_s=3600)


def slothound(server: Server, folder: Path) -> tuple[float | None, Cost]:
    lengths = {"dist": "normal", "mean": OUTPUT_TOKENS, "sd": OUTPUT_DEVIATION, "min": 1}
    scenario = {
        "workload": {"prompt_tokens": PROMPT_TOKENS, "output_tokens": lengths},
        "clients": {"chat": {"kind": "fast"}},
        "requests": REQUESTS,
        "search": {"max": MAX_USERS},
        "gates": [f"ttft.p95 < {TARGET_S}s"],
    }
    cost = timed([*SLOTHOUND, "run", write_scenario(folder, scenario), "--url", server.url, "--out", "run"], cwd=folder)
    return json.loads((folder / "run/summary.json").read_text())["capacity"][0]["value"], cost


def guidellm(program: str, tokenizer: Path, server: Server, folder: Path) -> tuple[float | None, Cost]:
    lengths = f"prompt_tokens={PROMPT_TOKENS},output_tokens={OUTPUT_TOKENS},output_tokens_stdev={OUTPUT_DEVIATION}"
    options = f"""run --backend kind=openai_http,target={server.url} --profile kind=goodput,max_streams={MAX_USERS}
        --constraint kind=max_requests,count={REQUESTS} --data kind=synthetic_text,{lengths}
        --metrics {{"kind":"generative","slo":{{"ttft_ms":{TARGET_S * 1000}}}}} --output kind=json,path=out.json"""
    command = [program, *options.split(), "--tokenizer", f"kind=huggingface_auto,model={tokenizer}"]
    cost = timed(command, cwd=folder, env=NO_REPORTS | {"HF_HUB_OFFLINE": "1"})
    return json.loads((folder / "out.json").read_text())["conclusions"][0]["best_passing_streams"], cost


def aiperf(program: str, tokenizer: Path, server: Server, folder: Path) -> tuple[float | None, Cost]:
    options = f"""profile --model m --url {server.url} --endpoint-type chat --streaming --request-count {REQUESTS}
        --search-recipe max-concurrency-under-sla --ttft-sla-ms {TARGET_S * 1000} --concurrency-min 1
        --concurrency-max {MAX_USERS} --isl {PROMPT_TOKENS} --osl {OUTPUT_TOKENS} --osl-stddev {OUTPUT_DEVIATION}
        --use-server-token-count --ui none --no-gpu-telemetry --no-server-metrics"""
    cost = timed([program, *options.split(), "--tokenizer", tokenizer], cwd=folder, env=NO_REPORTS)
    found = json.loads(next(folder.rglob("search_history.json")).read_text())["boundary_summary"]["feasible_max"]
    return found and found["value"], cost


def output_lengths() -> list[int]:
    """The peers' normal distribution, as equally likely values."""
    normal = statistics.NormalDist(OUTPUT_TOKENS, OUTPUT_DEVIATION)
    return [round(normal.inv_cdf((index + 0.5) / 100)) for index in range(100)]


def long_run_p95_s(users: int) -> float:
    lengths = random.Random(users).choices(output_lengths(), k=LONG_RUN_REQUESTS)
    with simulator(SERVER, pin=False) as server, ThreadPoolExecutor(users) as pool:

        def ask(index: int) -> None:
            messages = [{"role": "user", "content": f"{index} " * PROMPT_TOKENS}]
            body = json.dumps({"messages": messages, "max_tokens": lengths[index], "ignore_eos": True}).encode()
            with urllib.request.urlopen(f"{server.url}/v1/chat/completions", body) as answer:
                answer.read()

        list(pool.map(ask, range(LONG_RUN_REQUESTS)))
        waits_s = [line["first_token_at"] - line["received_at"] for line in server.truth()[users:]]
    return statistics.quantiles(waits_s, n=20)[-1]


def true_capacity() -> int:
    with ThreadPoolExecutor() as pool:
        p95s_s = dict(zip(LONG_RUN_USERS, pool.map(long_run_p95_s, LONG_RUN_USERS), strict=True))
    print("Long runs, p95:", ", ".join(f"{p95_s:.2f} s with {users} users" for users, p95_s in p95s_s.items()))
    return next(low for low, high in pairwise(LONG_RUN_USERS) if p95s_s[low] < TARGET_S <= p95s_s[high])


def busy_s(server: Server) -> float:
    """The time in which the server had a request. A tool's start-up and pauses are not in it."""
    total_s = covered_to = 0.0
    spans = ((line["received_at"], line["released_at"] or line["disconnected_at"]) for line in server.truth())
    for start_at, end_at in sorted(spans):
        total_s += max(0, end_at - max(start_at, covered_to))
        covered_to = max(covered_to, end_at)
    return total_s


def report(name: str, tool: Tool, runs: int, truth: int) -> float:
    """Prints a row for each run, and returns the median time."""
    times_s = []
    for _ in range(runs):
        with simulator(SERVER, pin=False) as server, tempfile.TemporaryDirectory() as folder:
            users, cost = tool(server, Path(folder))
            answer = "none | –" if users is None else f"{users:g} | {users / truth - 1:+.0%}"
            load = f"{busy_s(server):,.0f} s | {len(server.truth()):,}"
        print(f"| {name} | {answer} | {cost.wall_s:,.0f} s | {load} |", flush=True)
        times_s.append(cost.wall_s)
    return statistics.median(times_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--guidellm", metavar="PATH")
    parser.add_argument("--aiperf", metavar="PATH")
    parser.add_argument("--tokenizer", type=Path, metavar="FOLDER", help="a Hugging Face tokenizer, for the peers")
    parser.add_argument("--runs", type=int, default=1, help="of each tool")
    parser.add_argument("--truth", type=int, metavar="USERS", help="an earlier long run's answer, to save 11 minutes")
    args = parser.parse_args()
    peers = {name: tool for name, tool in (("guidellm", guidellm), ("aiperf", aiperf)) if getattr(args, name)}
    if peers and not args.tokenizer:
        parser.error("the peers need --tokenizer")
    truth = args.truth or true_capacity()
    print("| Tool | Users | Against the long run | Took | Server busy for | Requests |\n" + "|---" * 6 + "|")
    ours_s = report("slothound", slothound, args.runs, truth)
    for name, tool in peers.items():
        theirs_s = report(name, partial(tool, getattr(args, name), args.tokenizer.resolve()), args.runs, truth)
        print(f"\nslothound's time over {name}'s: {ours_s / theirs_s:.2f}\n")


if __name__ == "__main__":
    main()
