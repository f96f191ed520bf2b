"""Asks a server what it is and what it can show. Features are detected, never derived from a name or a version."""

import time
from pathlib import PurePath
from typing import Any

from slothound.errors import CannotMeasure
from slothound.records.types import ServerFacts
from slothound.servers.catalog import ModelCatalog, cannot_serve
from slothound.servers.control_client import ControlClient, NoAnswer, Reply, Untrusted, field
from slothound.servers.gauges import read_gauges
from slothound.text import one_line

LOADING_S = 120
HEALTH_S = 10
SLOTS_STALLED = "the server did not answer /slots"


def reach(control: ControlClient, patience_s: float = 0) -> int:
    """Waits while the server loads its model, and for `patience_s` while it is silent. Returns /health's status."""
    began_at = time.monotonic()
    while True:
        waited_s = time.monotonic() - began_at
        try:
            reply = control.request("/health", timeout_s=min(HEALTH_S, control.timeout_s))
            if not reply.loading:
                return reply.status
            if waited_s > LOADING_S:
                raise CannotMeasure(f"{control.url} is still loading its model after {LOADING_S} s. Try again later.")
        except Untrusted as error:
            raise CannotMeasure(
                f"No trusted TLS connection to {control.url}: {error}. If it uses an authority of your own, name its "
                "certificate with --set server.ca_file=FILE. If it speaks plain HTTP, use http://."
            ) from None
        except NoAnswer as error:
            if time.monotonic() - began_at >= patience_s:
                raise CannotMeasure(
                    f"Cannot reach {control.url}: {error}. Is the server running, and on that port?"
                ) from None
        time.sleep(0.25)


def discover(catalog: ModelCatalog, model: str | None) -> ServerFacts:
    """On a router these are the facts of one model, which this loads."""
    control, props = catalog.control, catalog.props
    params = {"model": model} if catalog.router and model else None
    if params:
        reply = control.request("/props", params=params, timeout_s=LOADING_S)
        if reply.status != 200:
            raise cannot_serve(catalog, str(model), reply.complaint)
        props = reply.json()
    slots = metrics = None
    try:
        slots = control.authorised(control.request("/slots", params=params))
        metrics = control.request("/metrics", params=params)
    except NoAnswer:
        if not control.healthy(HEALTH_S):
            raise
    rows: Any = slots and slots.json()
    readable = (
        isinstance(rows, list) and bool(rows) and all(field(row, "is_processing", bool) is not None for row in rows)
    )
    return ServerFacts(
        url=control.url,
        model=model,
        slots=len(rows) if readable else field(props, "total_slots", int),
        slot_context=(field(rows[0], "n_ctx", int) if readable else None)
        or field(field(props, "default_generation_settings", dict), "n_ctx", int),
        slots_off=None if readable else _why_no_slots(slots),
        has_metrics=metrics is not None and read_gauges(metrics) is not None,
        simulated=bool(field(props, "simulated", bool)),
        router=catalog.router,
        build=one_line(field(props, "build_info", str) or "") or None,
        model_file=_model_file(catalog, props),
    )


def _model_file(catalog: ModelCatalog, props: Any) -> str | None:
    """A router's list gives sizes only for the models that happen to be loaded."""
    name = one_line(PurePath(field(props, "model_path", str) or "").name)
    entries = () if catalog.router else catalog.entries.values()
    size = next((field(entry.get("meta"), "size", int) for entry in entries), None)
    return (f"{name} ({size:,} bytes of weights)" if size else name) if name else None


def _why_no_slots(reply: Reply | None) -> str:
    if reply is None:
        return SLOTS_STALLED
    if reply.status == 501:
        return "the server's /slots endpoint is off; start llama-server with --slots, and without --no-slots"
    return (
        f"the server has no readable /slots (HTTP {reply.status}); if a proxy hides it, pass --monitor-url with "
        "llama-server's own address, and start that with --slots"
    )
