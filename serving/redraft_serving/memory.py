"""The memory that serving takes: weights, the KV cache, and the state of DeltaNet layers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from redraft_core.store.model_config import layer_types, text_config
from redraft_core.store.weights import StoredTensor
from redraft_serving.model import is_quantised, is_served

GIB = 2**30
USABLE_SHARE, OVERHEAD_GIB = 0.92, 4
"""Of each GPU. The overhead, for activations and CUDA graphs, is a guess."""
AS_STORED = "as stored"
_LINEAR_BYTES = {"bf16": 2, "fp8": 1, "int4": 0.5 + 2.5 / 128}  # A scale and a zero for each 128.
_DENSE_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_5_text")
_SIZES = "hidden_size", "num_attention_heads", "num_hidden_layers"
_DENSE_SIZES = "intermediate_size", "vocab_size"
_DELTANET_SIZES = (
    *("linear_num_key_heads", "linear_num_value_heads"),
    *("linear_key_head_dim", "linear_value_head_dim"),
)


@dataclass(frozen=True)
class Memory:
    weights_gib: dict[str, float]
    """For each precision."""
    kv_kib_per_token: float
    state_mib_per_request: float
    kv_heads: int

    def request_gib(self, tokens: int, shared_by: int = 1) -> float:
        """On each GPU. Where GPUs outnumber the KV heads, they hold copies of them."""
        cache = tokens * self.kv_kib_per_token / 2**20 / min(shared_by, self.kv_heads)
        return cache + self.state_mib_per_request / 1024 / shared_by

    def cache_gib(self, precision: str, gpu_gib: float, shared_by: int) -> float:
        """What each GPU has left for requests."""
        return USABLE_SHARE * gpu_gib - OVERHEAD_GIB - self.weights_gib[precision] / shared_by


def estimate(config: dict[str, Any], tensors: Mapping[str, StoredTensor]) -> Memory | None:
    """None for a model whose cache or, lacking `tensors`, whose weights this cannot count."""
    text, layers = text_config(config), layer_types(config)
    is_compressed = text.get("kv_lora_rank") or set(layers) - {"full_attention", "linear_attention"}
    sizes = _SIZES + (_DELTANET_SIZES if "linear_attention" in layers else ())
    if is_compressed or not _has_sizes(text, sizes):
        return None
    if not (weights := _weight_bytes(config, tensors)):
        return None
    kv_bytes = layers.count("full_attention") * 2 * kv_heads(text) * _head_size(text) * 2
    state_bytes = sum(_state_bytes(text) for layer in layers if layer == "linear_attention")
    by_precision = {precision: size / GIB for precision, size in weights.items()}
    return Memory(by_precision, kv_bytes / 1024, state_bytes / 2**20, kv_heads(text))


def _has_sizes(text: dict[str, Any], sizes: Iterable[str]) -> bool:
    return all(type(text.get(size)) is int and 0 < text[size] < 2**31 for size in sizes)


def kv_heads(text: dict[str, Any]) -> int:
    return int(text.get("num_key_value_heads") or text["num_attention_heads"])


def _head_size(text: dict[str, Any]) -> int:
    return int(text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"])


def _weight_bytes(config: dict[str, Any], tensors: Mapping[str, StoredTensor]) -> dict[str, float]:
    text = text_config(config)
    served = {name: tensor for name, tensor in tensors.items() if is_served(name)}
    if is_quantised(config):
        return {AS_STORED: sum(tensor.size for tensor in served.values())} if served else {}
    if served:
        counts = [0, 0]
        for name, tensor in served.items():
            is_linear = ".layers." in name and len(tensor.shape) > 1 and "conv1d" not in name
            counts[is_linear] += math.prod(tensor.shape)
        other, linear = counts
    elif text.get("model_type") in _DENSE_FAMILIES and _has_sizes(text, _DENSE_SIZES):
        other, linear = _count_from_sizes(config)
    else:
        return {}
    return {precision: 2 * other + size * linear for precision, size in _LINEAR_BYTES.items()}


def _count_from_sizes(config: dict[str, Any]) -> tuple[int, int]:
    """The embeddings' parameters, and the linear layers'. Norms are too small to count."""
    text, layers = text_config(config), layer_types(config)
    is_gated = text["model_type"] == "qwen3_5_text"  # Its queries come with an output gate.
    heads = (2 + is_gated) * text["num_attention_heads"] + 2 * kv_heads(text)
    widths = {"full_attention": heads * _head_size(text)}
    if "linear_attention" in layers:
        values = text["linear_num_value_heads"] * (2 * text["linear_value_head_dim"] + 2)
        widths["linear_attention"] = _convolved_width(text) + values
    width = sum(widths[layer] + 3 * text["intermediate_size"] for layer in layers)
    is_tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings", False))
    hidden = text["hidden_size"]
    return (1 if is_tied else 2) * text["vocab_size"] * hidden, width * hidden


def _convolved_width(text: dict[str, Any]) -> int:
    keys = text["linear_num_key_heads"] * text["linear_key_head_dim"]
    return int(2 * keys + text["linear_num_value_heads"] * text["linear_value_head_dim"])


def _state_bytes(text: dict[str, Any]) -> int:
    """Of one layer: a float32 matrix for each head, and the convolution's last inputs."""
    matrix = text["linear_key_head_dim"] * text["linear_value_head_dim"]
    inputs = _convolved_width(text) * ((text.get("linear_conv_kernel_dim") or 4) - 1)
    return int(4 * text["linear_num_value_heads"] * matrix + 2 * inputs)
