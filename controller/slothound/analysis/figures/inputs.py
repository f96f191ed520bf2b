"""The figures of clients that embed or rerank. They get no output tokens, so their throughput is counted in inputs."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from slothound.analysis.attempt import FigureInputs
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests import throughput
from slothound.analysis.statistics.intervals import FigureNotes

_OF_OUTPUT = ("tokens_per_s", "goodput_tokens_per_s")


def with_inputs(of: FigureInputs, figures: dict[str, Any]) -> dict[str, Any]:
    workloads = {name: each.workload for name, each in of.scenario.clients.items() if of.client in (None, name)}
    inputs = {name: workload.inputs for name, workload in workloads.items() if not workload.dialect.generates}
    if not inputs:
        return figures
    figures = figures | {"inputs_per_s": _inputs_per_s(of, inputs)}
    if len(inputs) < len(workloads):
        return figures
    for name in _OF_OUTPUT:
        of.notes.bounds.pop(of.notes.prefix + name, None)
        of.notes.explain(name, MissingFigure("no_output"))
    cost = replace(figures["cost"], tokens_generated=None, tokens_read=None, unread_price=None)
    return figures | dict.fromkeys(_OF_OUTPUT) | {"cost": cost}


def _inputs_per_s(of: FigureInputs, inputs: dict[str, int]) -> float | None:
    """The rate of requests, with each counted as its inputs."""
    scaled = ([count * np.array(each.batch_rates[name]) for name, count in inputs.items()] for each in of.attempts)
    repeats = [throughput.BatchRates(*np.sum(clients, axis=0)) for clients in scaled]
    notes = FigureNotes(one_sample=of.notes.one_sample)
    rate = throughput.rates(notes, repeats, [each.window_s for each in of.attempts])["requests_per_s"]
    if bounds := notes.bounds.get("requests_per_s"):
        of.notes.bounds[f"{of.notes.prefix}inputs_per_s"] = bounds
    if rate is None:
        of.notes.explain("inputs_per_s", notes.unknown["requests_per_s"])
    return rate
