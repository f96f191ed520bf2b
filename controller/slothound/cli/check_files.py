"""What `check` says of a scenario's prompt files: what they hold, how to replay them, and what does not fit."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from slothound.errors import SlothoundError
from slothound.formatting import count, sentence
from slothound.report.prompt_files import described, unfit_advice, unfit_claim, unfit_requests
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.context_fit import CountTokens, file_fit
from slothound.scenario.prompts.prompt_file import PromptFile
from slothound.scenario.prompts.sources import SERVER_LOG


def file_notes(scenarios: list[Scenario], files: dict[str, PromptFile]) -> Iterator[str]:
    said: set[object] = set()
    for scenario in scenarios:
        for name, client in scenario.clients.items():
            if not (file := files.get(key := client.workload.prompts_key or "")):
                continue
            if key not in said:
                yield from described(client.workload, file)
                if file.span_s is None and file.shape == SERVER_LOG:
                    yield "  It has no timestamps: for those, start llama-server with --log-timestamps --log-prefix."
            if file.span_s and not client.replays and (name, key) not in said:
                option = f"--set clients.{name}.arrivals.pattern=trace"
                yield f"  {name} ignores the file's times. To replay at those times, use {option}."
            if (use := (name, client.workload.model_dump_json(), scenario.server.model_dump_json())) not in said:
                yield f"  Context: {_fit_note(scenario, name, file)}"
            said |= {key, use, (name, key)}


def _no_tokenizer(messages: object) -> None:
    return None


def _fit_note(scenario: Scenario, name: str, file: PromptFile) -> str:
    from slothound.servers.launch.llama_server import expected_facts

    if not scenario.server.url:
        if not (facts := expected_facts(scenario.server, simulated=False)):
            return "give --url, or set server.ctx_size, to see which requests do not fit a slot."
        return _fit(scenario, name, file, facts.slot_context, None)
    from slothound.control.preflight.prompts import Tokenizer
    from slothound.servers.manager import ServerManager, TargetOptions

    workload = scenario.clients[name].workload
    try:
        with closing(ServerManager(TargetOptions(), Path(), lambda text: None)) as manager:
            ready = manager.prepare(scenario.model_copy(update={"proxy": None}))
            facts = ready.facts_of(workload)
            # A router would load the model to count for us.
            tokenizer = None if facts.router else Tokenizer(ready.adapter, facts.model, workload.dialect).prompt_tokens
            with ready.control.must_answer():
                return _fit(scenario, name, file, facts.slot_context, tokenizer)
    except SlothoundError as error:
        return f"unknown. {error}"


def _fit(scenario: Scenario, name: str, file: PromptFile, context: int | None, tokens_of: CountTokens | None) -> str:
    if not context:
        return "unknown, since the server does not tell its size."
    fit = file_fit(file.entries, scenario.clients[name].workload, context, tokens_of or _no_tokenizer)
    estimated = " Texts were sized at 4 bytes a token." * (
        not tokens_of and any(each.messages for each in file.entries)
    )
    if unfit := unfit_requests(fit):
        return f"{sentence(unfit_claim(name, unfit))} {sentence(unfit_advice(unfit))}{estimated}"
    return f"every request of {name} fits a slot's {count(context)} tokens.{estimated}"
