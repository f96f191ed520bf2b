import json

from slothound.scenario.prompts.reading import Need, take_prompts
from slothound.scenario.workload import Workload


def read(path, *, trace=False, need=None, **options):
    return take_prompts(Workload(prompts=str(path), **options), need or Need(trace))


def user(text):
    return {"role": "user", "content": text}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def lengths(entries):
    return [(entry.at_s, entry.prompt_tokens, entry.output_tokens) for entry in entries]
