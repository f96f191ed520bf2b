"""A model's dimensions, and from them the memory that llama.cpp takes for it."""

import json
import mmap
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_CACHE_BITS = {"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
_FLOAT_BYTES = 4
_CONFIG_KEYS = {  # GGUF's, and those of a config.json
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
}


class ModelSize(NamedTuple):
    weights_bytes: int
    keys: int  # numbers in the KV cache for each token, over all layers
    values: int
    heads: int
    vocabulary: int

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any], weights_bytes: int) -> Self | None:
        """From GGUF's keys. Layers with a sliding window count in full, so for such models it is an upper bound."""
        prefix = f"{metadata.get('general.architecture')}."
        own = {key.removeprefix(prefix): value for key, value in metadata.items()}
        try:
            heads = own["attention.head_count"]
            per_layer = own.get("attention.head_count_kv") or heads
            layers = own["block_count"] // own.get("full_attention_interval", 1)
            kv_heads = sum(per_layer) if isinstance(per_layer, list) else per_layer * layers
            heads = max(heads) if isinstance(heads, list) else heads
            width = own["embedding_length"] // heads
            keys, values = (kv_heads * own.get(f"attention.{each}_length", width) for each in ("key", "value"))
            vocabulary = own.get("vocab_size") or len(own.get("tokenizer.ggml.tokens") or ())
            return cls(weights_bytes, int(keys), int(values), int(heads), int(vocabulary))
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            return None

    def cache_bytes(self, tokens: int, key_type: object = None, value_type: object = None) -> int:
        key_bits, value_bits = (_CACHE_BITS.get(str(each), 16) for each in (key_type, value_type))
        return round(tokens * (self.keys * key_bits + self.values * value_bits) / 8)

    def compute_bytes(self, micro_batch: int, attended_tokens: int) -> int:
        """The larger of a micro-batch's logits and its attention scores. Flash attention keeps no scores: pass 0."""
        return micro_batch * max(self.vocabulary, attended_tokens * (self.heads + 1)) * _FLOAT_BYTES


def gguf_size(path: Path) -> ModelSize | None:
    """None for a file that cannot be read. gguf's own reader would take seconds, over an array for every token."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if _unpack(data, "4s") != b"GGUF":
                return None
            _unpack(data, "IQ")  # its version, and the number of tensors
            pairs = range(_unpack(data, "Q"))
            metadata = {_value(data, _STRING): _value(data, _unpack(data, "I")) for _ in pairs}
            return ModelSize.from_metadata(metadata, len(data))
    except (OSError, ValueError, KeyError, OverflowError, RecursionError, struct.error):
        return None


def folder_size(folder: Path) -> ModelSize | None:
    """Of safetensors with their config.json. None for a download's name, or a folder that cannot be read."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        config = config.get("text_config") or config
        metadata = {ours: config[theirs] for ours, theirs in _CONFIG_KEYS.items() if config.get(theirs)}
        return ModelSize.from_metadata(metadata, sum(each.stat().st_size for each in folder.glob("*.safetensors")))
    except (OSError, ValueError, AttributeError):
        return None


def _unpack(data: mmap.mmap, form: str) -> Any:
    return struct.unpack(f"<{form}", data.read(struct.calcsize(f"<{form}")))[0]


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        return data.read(_unpack(data, "Q")).decode(errors="replace")
    if kind == _ARRAY:
        item_kind = _unpack(data, "I")
        return [_value(data, item_kind) for _ in range(_unpack(data, "Q"))]
    return _unpack(data, _SCALARS[kind])
