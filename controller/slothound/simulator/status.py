"""What the server says about itself: /props, /v1/models, /slots and /metrics, in llama-server build 9222's shapes."""

from slothound.clock import now
from slothound.simulator.answers import BUILD, MODEL, Json, generation_settings
from slothound.simulator.engine import Engine
from slothound.simulator.request import GenerationBody
from slothound.simulator.settings import SimulatorSettings
from slothound.simulator.slots import Slot
from slothound.simulator.tokenizer import BOS, MAX_VOCABULARY

PROMETHEUS = b"text/plain; version=0.0.4"

_BOOL = (b"false", b"true")
_SLOT = b'{"id":%d,"n_ctx":%d,"speculative":false,"is_processing":%b'
_TASK = (
    b',"id_task":%d,"params":%b,"next_token":[{"has_next_token":%b,"has_new_line":false,"n_remain":%d,"n_decoded":%d}]}'
)


def props(settings: SimulatorSettings) -> Json:
    return {
        "simulated": True,
        "simulator": settings,
        "default_generation_settings": {"params": generation_settings(GenerationBody()), "n_ctx": settings.slot_ctx},
        "total_slots": settings.parallel,
        "model_alias": MODEL,
        "model_path": MODEL,
        "modalities": {"vision": False, "audio": False},
        "endpoint_slots": settings.slots,
        "endpoint_props": False,
        "endpoint_metrics": settings.metrics,
        "bos_token": BOS,
        "eos_token": "</s>",
        "build_info": BUILD,
        "is_sleeping": False,
    }


def models(settings: SimulatorSettings) -> Json:
    meta = {"n_vocab": MAX_VOCABULARY, "n_ctx": settings.slot_ctx, "n_ctx_train": settings.ctx_size}
    return {
        "models": [{"name": MODEL, "model": MODEL, "type": "model", "capabilities": ["completion"]}],
        "object": "list",
        "data": [{"id": MODEL, "object": "model", "created": int(now()), "owned_by": "slothound", "meta": meta}],
    }


def slots(engine: Engine) -> bytes:
    n_ctx = engine.settings.slot_ctx
    return b"[%b]" % b",".join(_slot(slot, n_ctx) for slot in engine.slots.all)


def _slot(slot: Slot, n_ctx: int) -> bytes:
    head = _SLOT % (slot.id, n_ctx, _BOOL[slot.busy])
    if slot.task is None:
        return head + b"}"
    return head + _TASK % (slot.task, slot.params, _BOOL[slot.n_remain != 0], slot.n_remain, slot.n_decoded)


def metrics(engine: Engine) -> bytes:
    prompt_n, prompt_s = engine.prompt_tokens_total, engine.prompt_total_s
    predicted_n, predicted_s = engine.predicted_tokens_total, engine.predicted_total_s
    figures = {
        "prompt_tokens_total": prompt_n,
        "prompt_seconds_total": prompt_s,
        "tokens_predicted_total": predicted_n,
        "tokens_predicted_seconds_total": predicted_s,
        "prompt_tokens_seconds": prompt_n / prompt_s if prompt_s else 0,
        "predicted_tokens_seconds": predicted_n / predicted_s if predicted_s else 0,
        "requests_processing": len(engine.slots.all) - len(engine.slots.idle),
        "requests_deferred": len(engine.slots.queue),
    }
    return "".join(
        f"# HELP llamacpp:{name} Simulated.\n"
        f"# TYPE llamacpp:{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        f"llamacpp:{name} {round(value, 3)}\n"
        for name, value in figures.items()
    ).encode()
