"""Writes a Hugging Face checkpoint as a GGUF file, since llama.cpp's packages have no converter."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from redraft_core.base.console import progress
from redraft_core.base.errors import UsageError
from redraft_core.store.model_config import layer_types, read_object
from redraft_core.store.weights import StoredTensor, stored_tensors
from redraft_serving.model import is_quantised
from redraft_serving.settings import GgufType

if TYPE_CHECKING:
    from gguf import GGUFWriter
    from numpy.typing import NDArray

_PAIRED_ROTATION = "llama", "smollm3"
"""llama.cpp rotates neighbouring values of their heads, and transformers the two halves."""
FAMILIES = (*_PAIRED_ROTATION, "qwen2", "qwen3")
_INSTEAD = "Make a GGUF file with llama.cpp's convert_hf_to_gguf.py, and serve that."
_SPLITTERS = {"[\\\\p{L}\\\\p{M}]+": "qwen35", "\\\\p{N}{1,3}": "llama-bpe", "|\\\\p{N}|": "qwen2"}
"""llama.cpp's names for the ways to split text into words, by what tells their rules apart."""


def require_convertible(config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    obstacles = {
        f"is of the family {config.get('model_type')}": config.get("model_type") not in FAMILIES,
        "is quantised": is_quantised(config),
        "scales its positions": rope.get("rope_type", rope.get("type", "default")) != "default",
        "has a sliding window": config.get("use_sliding_window")
        or "sliding_attention" in layer_types(config),
        "has another activation than SiLU": config.get("hidden_act", "silu") != "silu",
        "skips rotation in unusual layers": config.get("no_rope_layer_interval", 4) != 4,
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise UsageError(
            f"Redraft converts plain {', '.join(FAMILIES)} models for llama.cpp, and this one "
            f"{obstacle}. {_INSTEAD}"
        )


def convert(folder: Path, kind: GgufType, file: Path) -> None:
    import gguf
    import numpy as np
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(file, config.model_type)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_sizes(writer, config)
    _add_tokenizer(writer, folder, config.vocab_size)
    tensors = list(_named_tensors(folder, config))
    stored_as = {name: _type_of(name, tensor, kind) for name, tensor in tensors}
    for name, tensor in tensors:
        block, block_bytes = gguf.GGML_QUANT_SIZES[stored_as[name]]
        size = math.prod(tensor.shape) // block * block_bytes
        writer.add_tensor_info(name, tensor.shape, np.dtype("float32"), size, stored_as[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}
    with progress("tensors converted", len(tensors)) as advance:
        for name, tensor in tensors:
            values = _read(tensor)
            if config.model_type in _PAIRED_ROTATION and (count := heads.get(name.split(".")[-2])):
                halves = values.reshape(count, 2, len(values) // count // 2, -1)
                values = halves.swapaxes(1, 2).reshape(tensor.shape)
            writer.write_tensor_data(gguf.quantize(values, stored_as[name]))
            advance()
    writer.close()


def _add_sizes(writer: "GGUFWriter", config: Any) -> None:
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_tokenizer(writer: "GGUFWriter", folder: Path, size: int) -> None:
    from gguf import TokenType
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    parts = json.loads(tokenizer.backend_tokenizer.to_str())
    rules, added = json.dumps(parts["pre_tokenizer"]), tokenizer.added_tokens_decoder
    if "merges" not in parts["model"] or "ByteLevel" not in rules:
        raise UsageError(f"The tokenizer of {folder} is no byte-level BPE. {_INSTEAD}")
    if not isinstance(tokenizer.chat_template, str):
        raise UsageError(
            f"{folder} has no single chat template. Choose an instruction-tuned model."
        )
    # A wrong guess cannot go unseen: the server's token ids are compared with the tokenizer's.
    otherwise = "smollm" if "Digits" in rules else "gpt-2"
    writer.add_tokenizer_pre(
        next((n for mark, n in _SPLITTERS.items() if mark in rules), otherwise)
    )
    writer.add_tokenizer_model("gpt2")
    words = {number: word for word, number in tokenizer.get_vocab().items()}
    types = dict.fromkeys(words, TokenType.NORMAL)
    types |= {
        n: TokenType.CONTROL if t.special else TokenType.USER_DEFINED for n, t in added.items()
    }
    writer.add_token_list([words.get(number, f"[unused {number}]") for number in range(size)])
    writer.add_token_types([types.get(number, TokenType.UNUSED) for number in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in parts["model"]["merges"]])
    ends = read_object(folder / "generation_config.json").get("eos_token_id") or []
    ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
    adders = writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id
    for add, end in zip(adders, dict.fromkeys(e for e in ends if e is not None), strict=False):
        add(end)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_add_bos_token(False)  # The template writes it, where the model has one.
    writer.add_chat_template(tokenizer.chat_template)


def _named_tensors(folder: Path, config: Any) -> Iterator[tuple[str, StoredTensor]]:
    import gguf

    family = gguf.MODEL_ARCH[config.model_type.upper()]
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    for stored, tensor in stored_tensors(folder).items():
        if stored.endswith("inv_freq") or (
            stored == "lm_head.weight" and config.tie_word_embeddings
        ):
            continue
        name = names.get_name(stored, try_suffixes=(".weight", ".bias"))
        if name is None or tensor.dtype not in ("F32", "F16", "BF16"):
            raise UsageError(f"Redraft cannot convert the tensor {stored}. {_INSTEAD}")
        yield name, tensor


def _type_of(name: str, tensor: StoredTensor, kind: GgufType) -> Any:
    from gguf import GGMLQuantizationType as Types

    if len(tensor.shape) == 1:
        return Types.F32
    if kind == "f16" or tensor.shape[-1] % 32:  # Values are quantised 32 at a time.
        return Types.F16
    is_vocabulary = name in ("token_embd.weight", "output.weight")  # Four bits harm these most.
    return Types.Q8_0 if is_vocabulary else Types[kind.upper()]


def _read(tensor: StoredTensor) -> "NDArray[Any]":
    import gguf
    import numpy as np

    raw = np.fromfile(tensor.file, np.uint8, tensor.size, offset=tensor.start)
    return gguf.dequantize(raw, gguf.GGMLQuantizationType[tensor.dtype]).reshape(tensor.shape)
