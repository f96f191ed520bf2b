"""An experiment as a scenario: its clients, on the audit's target."""

from typing import Any

from slothound.audit.experiments.plan import ClientSettings, Experiment
from slothound.records.types import ServerFacts
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.workload import Workload


def experiment_scenario(base: Sweep, experiment: Experiment, facts: ServerFacts) -> dict[str, Any]:
    clients = {name: _client(each, experiment, base.base.workload) for name, each in experiment.clients.items()}
    document = base.document | {"clients": clients, "duration": experiment.duration_s}
    return _past_the_front(document, facts) if experiment.direct else document


def _client(client: ClientSettings, experiment: Experiment, shared: Workload) -> ClientSettings:
    own = client.get("workload", {})
    if experiment.text_seed is not None:
        greedy = {} if "temperature" in shared.dialect.flat(shared.body) else {"temperature": 0}
        text = {} if own.keys() - {"output_tokens"} else {"text_seed": experiment.text_seed}
        own = own | text | {"body": greedy | own.get("body", {})}
    # A kept connection would hold one of the server's HTTP threads into the next step.
    return client | {"workload": own, "keep_alive": False}


def _past_the_front(document: dict[str, Any], facts: ServerFacts) -> dict[str, Any]:
    """A gateway has names of its own for the models, and turns every API into chat."""
    server = dict(document["server"])
    if url := server.pop("monitor_url", None):
        server["url"] = url
    workload = document["workload"]
    if facts.gateway:
        body = {name: value for name, value in workload.get("body", {}).items() if name != "model"}
        workload = workload | {"endpoint": "chat", "model": None, "body": body}
    return document | {"server": server, "workload": workload, "proxy": None}
