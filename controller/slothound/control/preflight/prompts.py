"""What the workers must know of a cell's prompts, measured with the server's own tokenizer before any load."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from slothound.control.preflight.file_requests import check_taken
from slothound.control.preflight.request_fields import RequestFields
from slothound.errors import BadInput
from slothound.protocol.dialects.base import Dialect, WireMessage, plain_text
from slothound.protocol.filler_words import LEAD, OWN_WORDS, Words, assumed_tokens, counted_tokens, vocabulary
from slothound.records.types import ServerFacts, UnfitRequests
from slothound.records.worker_messages import PromptCalibration
from slothound.report.prompt_files import described, unfit_advice, unfit_claim, unfit_requests
from slothound.scenario.distributions import largest, typical
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.context_fit import FileFit, file_fit, fitted, generated_tokens, over_turns
from slothound.scenario.prompts.prompt_file import PromptEntry, PromptFile, requests_of
from slothound.scenario.prompts.reading import read_files
from slothound.scenario.workload import Workload
from slothound.servers.adapters.base import ServerAdapter
from slothound.servers.launch.llama_server import expected_facts, shares_context
from slothound.servers.manager import ReadyServer, ServerManager, named_models

_UNSURE_SHARE = 0.9  # of a context, that a file's requests may fill where their lengths are approximate
_SLOTS_BY_DEFAULT = 4  # of llama-server, which then share one context
_MARK = " Anna"
_SPARE_TOKENS = 32  # for the template around each turn


class DoesNotFit(BadInput):
    """A request is larger than a slot."""


class Tokenizer(NamedTuple):
    adapter: ServerAdapter
    model: str | None
    dialect: Dialect

    def prompt_tokens(self, messages: list[WireMessage]) -> int | None:
        return self.adapter.count_tokens(messages if self.dialect.takes_messages else plain_text(messages), self.model)

    def calibration(self) -> PromptCalibration:
        """It is `exact` once prompts of three lengths have each come out as predicted."""
        if words := counted_tokens(self.adapter.token_pieces(LEAD + "".join(vocabulary()), self.model)):
            return self._tried(words)
        usual = self._tried(assumed_tokens())
        if usual.exact:
            return usual
        split_at_spaces = self._tried(assumed_tokens() | {".": 0, ",": 0})
        return split_at_spaces if split_at_spaces.exact else usual

    def _tried(self, words: dict[str, int]) -> PromptCalibration:
        filler = Words(words)
        overheads = []
        for length in (OWN_WORDS, 100, 1500):
            count = self.prompt_tokens([{"role": "user", "content": LEAD + filler.text(length, Random(length))}])
            if count is None:
                return PromptCalibration(words)
            overheads.append(count - length)
        return PromptCalibration(words, overheads[0], exact=len(set(overheads)) == 1)

    def closing_tokens(self, overhead_tokens: int) -> int:
        """Of the template, after a prompt's text. 0 where that is not known."""
        messages = [{"role": "user", "content": LEAD + _MARK}]
        text = self.adapter.templated(messages, self.model) if self.dialect.takes_messages else None
        opening = self.adapter.count_tokens(text.rpartition(_MARK)[0], self.model) if text and _MARK in text else None
        return max(0, overhead_tokens - (opening or overhead_tokens))


def _as_sent(entry: PromptEntry, workload: Workload, tokenizer: Tokenizer) -> int:
    if entry.prompt_tokens:
        return entry.prompt_tokens
    return (tokenizer.prompt_tokens(entry.messages) or 0) + workload.shared_prefix_tokens + OWN_WORDS * workload.unique


def _shortest_prompt(workload: Workload, calibration: PromptCalibration) -> int:
    return calibration.overhead_tokens + workload.shared_prefix_tokens + OWN_WORDS


def _check_fit(name: str, workload: Workload, facts: ServerFacts) -> None:
    """Refuses a generated request that a slot cannot hold: the server would fail it, or cut its output short."""
    if not facts.slot_context or workload.agent or workload.prompts:
        return
    prompt, output = round(largest(workload.prompt_tokens)), round(largest(workload.output_length))
    if (needed := generated_tokens(workload)) > facts.slot_context:
        over = f", over {workload.turns} turns" if workload.turns > 1 else ""
        slots = facts.slots or 1
        raise DoesNotFit(
            f"clients.{name}: prompt_tokens is up to {prompt:,} and output_tokens up to {output:,}{over}, but a "
            f"slot's context holds {facts.slot_context:,} tokens. Shorten them, or give the server more context for "
            f"each slot (ctx_size {needed * slots:,} for {slots} slot{'s' * (slots != 1)})."
        )


def unfit_by_client(calibrations: dict[str, PromptCalibration]) -> dict[str, UnfitRequests]:
    return {name: unfit for name, each in calibrations.items() if each.fit and (unfit := unfit_requests(each.fit))}


def _sharing_slots(scenario: Scenario, facts: ServerFacts) -> int:
    """How many slots may draw on the one context that each of them reports. A running server does not tell."""
    may_share = facts.slots == _SLOTS_BY_DEFAULT if scenario.server.url else shares_context(scenario.server)
    return (facts.slots or 1) if may_share and not facts.simulated else 1


def _same_server(one: Scenario, other: Scenario) -> bool:
    if not one.server.url:
        return one.server == other.server
    return len({(each.server.url, each.server.monitor_url, named_models(each)) for each in (one, other)}) == 1


class PromptPreflight:
    def __init__(self, files: dict[str, PromptFile], note: Callable[[str], None]) -> None:
        self._files = files
        self.fields = RequestFields(note)
        self.checks_fit = True  # the audit sends a prompt that is too long on purpose
        self._note = note
        self._calibrations: dict[tuple[str, str | None, str], PromptCalibration] = {}
        self._fits: dict[tuple[str, str | None, int], FileFit] = {}

    @property
    def prompt_files(self) -> dict[str, list[PromptEntry]]:
        return {key: file.entries for key, file in self._files.items()}

    def preview(self, scenarios: list[Scenario], manager: ServerManager, *, simulated: bool) -> ReadyServer:
        """Checks every cell as far as can be done with one launch. Returns the first cell's server."""
        first, previewed = scenarios[0], set[object]()
        for scenario in scenarios:
            if not _same_server(scenario, first) and (facts := expected_facts(scenario.server, simulated=simulated)):
                for name, client in scenario.clients.items():
                    _check_fit(name, client.workload, facts)
        others = {each.server.url: each for each in scenarios if each.server.url not in (None, first.server.url)}
        for leader in (*others.values(), first):
            ready = manager.prepare(leader)
            for scenario in scenarios:
                if scenario.server.url == leader.server.url and not ready.gateway:
                    ready.front_adapter.check_offered(named_models(scenario))
                if _same_server(scenario, leader):
                    self._preview_cell(scenario, ready, previewed)
        return ready

    def _preview_cell(self, scenario: Scenario, ready: ReadyServer, previewed: set[object]) -> None:
        self._read_files(scenario)
        omissions = self.fields.omissions(scenario, ready)
        for name, client in scenario.clients.items():
            workload = client.workload
            use = (workload.prompts_key, ready.front.url, ready.model_of(workload), workload.endpoint)
            if workload.prompts_key and use not in previewed:
                previewed.add(use)
                file = self._files[workload.prompts_key]
                self._note("\n".join(described(workload, file)))
                entries = fitted(file.entries, workload, self.calibrations(scenario, ready)[name].fit)
                check_taken(name, workload, entries, ready, omissions.by_client[name])
        self.calibrations(scenario, ready)

    def calibrations(self, scenario: Scenario, ready: ReadyServer) -> dict[str, PromptCalibration]:
        """Also refuses a prompt that does not fit a slot."""
        self._read_files(scenario)
        if len(ready.facts.model_slots) > 1 and ready.facts.slots_off:
            self._note(f"There will be no leak verdict: {ready.facts.slots_off}")
        found = {}
        for name, client in scenario.clients.items():
            workload = client.workload
            facts = ready.facts_of(workload)
            tokenizer = Tokenizer(ready.adapter, facts.model, workload.dialect)
            key = (ready.control.url, facts.model, workload.endpoint)
            with ready.control.must_answer():
                if key not in self._calibrations:
                    measured = tokenizer.calibration()
                    closing_tokens = tokenizer.closing_tokens(measured.overhead_tokens) if measured.exact else 0
                    self._calibrations[key] = replace(measured, closing_tokens=closing_tokens)
                found[name] = calibration = self._calibrations[key]
                if workload.prompts and facts.slot_context:
                    context = round(facts.slot_context * (1 if calibration.exact else _UNSURE_SHARE))
                    fit = self._file_fit(name, workload, context, tokenizer)
                    found[name] = replace(calibration, fit=replace(fit, sharing_slots=_sharing_slots(scenario, facts)))
            if self.checks_fit:
                _check_fit(name, workload, facts)
            file = self._files.get(workload.prompts_key or "")
            lengths = [each.prompt_tokens for each in requests_of(file.entries) if each.prompt_tokens] if file else []
            if file and not lengths:
                continue
            if not calibration.exact:
                self._note(
                    "The server does not count prompts for us, so their lengths are approximate: a word for a token"
                )
            elif not workload.agent and min(lengths, default=typical(workload.prompt_tokens)) < (
                least := _shortest_prompt(workload, calibration)
            ):
                self._note(
                    f"With this model's template, the shortest prompt has {least} tokens; shorter ones are sent at that"
                )
        return found

    def _read_files(self, scenario: Scenario) -> None:
        if any(client.workload.prompts_key not in (None, *self._files) for client in scenario.clients.values()):
            self._files = read_files([scenario]) | self._files

    def _file_fit(self, name: str, workload: Workload, context: int, tokenizer: Tokenizer) -> FileFit:
        if (key := (workload.model_dump_json(), tokenizer.model, context)) not in self._fits:
            entries = self._files[workload.prompts_key or ""].entries
            self._fits[key] = file_fit(entries, workload, context, tokenizer.prompt_tokens)
        if unfit := unfit_requests(self._fits[key]):
            if unfit.left_out == unfit.requests:
                raise DoesNotFit(
                    f"clients.{name}: no prompt in {workload.prompts} fits a slot's context of {context:,} tokens "
                    f"beside its output. {unfit_advice(unfit)}. Or ask for less output, with workload.output_tokens "
                    "or workload.output_scale."
                )
            self._note(f"{unfit_claim(name, unfit)}. {unfit_advice(unfit)}")
        return self._fits[key]

    def context(self, scenario: Scenario, name: str, ready: ReadyServer) -> int | None:
        """A slot's share of the context. None if that is unknown."""
        facts = ready.facts_of(scenario.clients[name].workload)
        shared = ready.facts.command and not facts.simulated and shares_context(scenario.server)
        return facts.slot_context // (facts.slots or 1) if shared and facts.slot_context else facts.slot_context

    def output_room(self, scenario: Scenario, name: str, ready: ReadyServer) -> int | None:
        """The most output tokens that fit a slot beside the longest prompt. None if its context is unknown."""
        workload, calibration = scenario.clients[name].workload, self.calibrations(scenario, ready)[name]
        if not (context := self.context(scenario, name, ready)):
            return None
        tokenizer = Tokenizer(ready.adapter, ready.facts_of(workload).model, workload.dialect)
        if file := self._files.get(workload.prompts_key or ""):
            entries = requests_of(fitted(file.entries, workload, calibration.fit))
            longest = max(entries, key=lambda entry: entry.prompt_tokens or len(plain_text(entry.messages)))
            with ready.control.must_answer():
                prompt = _as_sent(longest, workload, tokenizer)
        else:
            prompt = max(round(largest(workload.prompt_tokens)), _shortest_prompt(workload, calibration))
        return (context - over_turns(prompt, workload)) // workload.turns - _SPARE_TOKENS
