"""A generated llama model, so that a real llama-server runs with no download.

Its weights are random. It writes ASCII nonsense and never ends an answer by itself; width and layers set its speed.
The same arguments give the same file, so two runs may build it at once: each renames a whole copy into place.
"""

import os
import tempfile
from pathlib import Path
from string import ascii_lowercase

from slothound.errors import CannotMeasure

_RECIPE = 1  # part of the file name: raise it whenever the model's content changes
_HEAD_WIDTH = 64
_CONTEXT_TOKENS = 32768


def tiny_model(width: int = 256, layers: int = 2) -> Path:
    """The model's path in the user's cache folder, where it is built on first use. `width` is a multiple of 64."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slothound"
    path = folder / f"tiny-{width}x{layers}-v{_RECIPE}.gguf"
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch) / path.name
                _build(draft, width, layers)
                draft.replace(path)
    except OSError as error:
        raise CannotMeasure(
            f"Cannot write the tiny model to {folder}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a writable folder with free space."
        ) from error
    return path


def _build(path: Path, width: int, layers: int) -> None:
    import numpy as np
    from gguf import GGUFWriter, TokenType

    # The byte tokens let any prompt be tokenized. Only the syllables are ever generated.
    syllables = [f"▁{first}{vowel}" for first in ascii_lowercase for vowel in ("", *"aeiou")]
    vocabulary = {
        "<unk>": TokenType.UNKNOWN,
        **dict.fromkeys(["<s>", "</s>"], TokenType.CONTROL),
        **{f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)},
        **dict.fromkeys(["▁", *ascii_lowercase, *syllables], TokenType.NORMAL),
    }
    hidden = 4 * width

    model = GGUFWriter(path, arch="llama")
    model.add_name("slothound-tiny")
    model.add_block_count(layers)
    model.add_context_length(_CONTEXT_TOKENS)
    model.add_embedding_length(width)
    model.add_feed_forward_length(hidden)
    model.add_head_count(width // _HEAD_WIDTH)
    model.add_head_count_kv(1)
    model.add_rope_dimension_count(_HEAD_WIDTH)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(list(vocabulary))
    model.add_token_types(list(vocabulary.values()))
    model.add_token_scores([0.0] * len(vocabulary))
    model.add_unk_token_id(0)
    model.add_bos_token_id(1)
    model.add_eos_token_id(2)

    random = np.random.default_rng(_RECIPE)

    def add_matrix(name: str, rows: int, columns: int, spread: float = 0.02) -> np.typing.NDArray[np.float16]:
        matrix = random.normal(0, spread, (rows, columns)).astype(np.float16)
        model.add_tensor(f"{name}.weight", matrix)  # kept by reference until the file is written
        return matrix

    def add_norm(name: str) -> None:
        model.add_tensor(f"{name}.weight", np.ones(width, np.float32))

    # Every token sets channel 0 and no layer writes to it, so at the output it acts as a bias. That bias rules out
    # the end of text, and the byte tokens, which would make invalid UTF-8.
    add_matrix("token_embd", len(vocabulary), width)[:, 0] = 1
    for block in (f"blk.{layer}" for layer in range(layers)):
        add_norm(f"{block}.attn_norm")
        add_matrix(f"{block}.attn_q", width, width)
        add_matrix(f"{block}.attn_k", _HEAD_WIDTH, width)
        add_matrix(f"{block}.attn_v", _HEAD_WIDTH, width)
        add_matrix(f"{block}.attn_output", width, width, spread=0.001)[0] = 0
        add_norm(f"{block}.ffn_norm")
        add_matrix(f"{block}.ffn_gate", hidden, width)
        add_matrix(f"{block}.ffn_up", hidden, width)
        add_matrix(f"{block}.ffn_down", width, hidden, spread=0.001)[0] = 0
    add_norm("output_norm")
    bias = [0 if kind is TokenType.NORMAL else -8 for kind in vocabulary.values()]
    add_matrix("output", len(vocabulary), width)[:, 0] = bias

    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()
