"""`python -m slothound.simulator`: how a run or a test starts the simulator, without the command line's imports."""

import argparse
import sys
from pathlib import Path

import msgspec

from slothound.errors import BadInput, SlothoundError
from slothound.simulator.serve import serve
from slothound.simulator.settings import checked_settings


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m slothound.simulator", description="A simulated llama-server.")
    parser.add_argument("--port", type=int, default=0, help="0, the default, picks a free one")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--settings", default="{}", metavar="JSON", help='such as {"profile": "fixed", "parallel": 8}')
    parser.add_argument("--truth", type=Path, metavar="FILE", help="append the ground truth here, as JSON Lines")
    parser.add_argument("--no-slots", action="store_true", help="turn /slots off")
    parser.add_argument("--no-metrics", action="store_true", help="turn /metrics off")
    args = parser.parse_args()
    turned_off = {name: False for name, off in (("slots", args.no_slots), ("metrics", args.no_metrics)) if off}
    try:
        serve(checked_settings(_json_object(args.settings) | turned_off), args.host, args.port, args.truth)
    except SlothoundError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    return 0


def _json_object(text: str) -> dict[str, object]:
    try:
        return msgspec.json.decode(text, type=dict[str, object])
    except (ValueError, RecursionError) as error:
        raise BadInput(f'--settings: {error}. Give a JSON object, such as {{"parallel": 8}}.') from error


if __name__ == "__main__":
    sys.exit(main())
