"""How vLLM spreads a model over the GPUs, and how many requests its cache then holds."""

import math
from dataclasses import replace
from typing import Any

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError
from redraft_core.store.cache_size import can_split, convolved_width, kv_heads
from redraft_core.store.model_config import layer_types, text_config
from redraft_serving.layout import Layout
from redraft_serving.memory import Memory
from redraft_serving.settings import ServeSettings, value_in

WANTED_REQUESTS, MOST_REQUESTS = 4, 256
USABLE_SHARE, OVERHEAD_GIB = 0.92, 3
"""Of each GPU. The overhead is for activations and CUDA graphs: a user's log of the 27B has 2.4."""
_SPLIT_HEADS = ("num_attention_heads", "linear_num_key_heads", "linear_num_value_heads")
_STATES, _SPARE_BLOCKS, _BLOCK_STEP = 3, 2, 64


def spread(unsplit: Layout, config: dict[str, Any], settings: ServeSettings) -> Layout:
    text = text_config(config)
    count, copies, asked = len(unsplit.gpus), settings.data_parallel, settings.tensor_parallel
    if asked and not _splits(text, asked):
        sizes = ", ".join(str(size) for size in range(1, 17) if _splits(text, size))
        raise UsageError(
            f"The model's heads cannot be split {asked} ways. --tensor-parallel can be {sizes}."
        )
    if count and (needed := (asked or 1) * (copies or 1)) > count:
        raise UsageError(
            f"--tensor-parallel times --data-parallel is {needed}, but Redraft sees "
            f"{counted(count, 'GPU')}. Lower one of them."
        )
    most = max(1, count // (copies or 1))
    possible = [asked] if asked else [size for size in range(1, most + 1) if _splits(text, size)]
    held = replace(unsplit, memory=unsplit.memory and _in_blocks(unsplit.memory, config, settings))
    share = _usable_share(settings)
    options = [_shared_by(held, size, copies or max(1, count // size), share) for size in possible]
    # Without an estimate, the widest split is the one most likely to fit.
    return next((o for o in options if (o.full_requests or 0) >= WANTED_REQUESTS), options[-1])


def _splits(text: dict[str, Any], ways: int) -> bool:
    if not text.get("num_attention_heads"):
        return True
    return can_split(ways, kv_heads(text), filter(None, map(text.get, _SPLIT_HEADS)))


def _in_blocks(memory: Memory, config: dict[str, Any], settings: ServeSettings) -> Memory:
    """A block holds some tokens of all attention layers, or the state of as many DeltaNet layers.

    With prefix caching, a request needs up to three states at once, and one more for each drafted
    token. Its last block of tokens is partly empty, and vLLM keeps one block back.
    """
    layers, drafts = layer_types(config), settings.draft_tokens
    attention, deltanet = layers.count("full_attention"), layers.count("linear_attention")
    if not attention:
        return memory
    is_halved = (value_in(settings.vllm_args, "--kv-cache-dtype") or "").startswith("fp8")
    token_kib = memory.kv_kib_per_token / attention / (2 if is_halved else 1)
    attention += bool(drafts)  # The MTP layer.
    memory = replace(memory, kv_kib_per_token=attention * token_kib)
    if not deltanet:
        return memory
    state_kib = 1024 * memory.state_mib_per_request / deltanet
    state_kib += drafts * 2 * convolved_width(text_config(config)) / 1024
    block_tokens = _BLOCK_STEP * math.ceil(state_kib / token_kib / _BLOCK_STEP)
    blocks = math.ceil(deltanet / attention) * (_STATES + drafts) + _SPARE_BLOCKS
    states_mib = blocks * block_tokens * memory.kv_kib_per_token / 1024
    return replace(memory, state_mib_per_request=states_mib)


def _usable_share(settings: ServeSettings) -> float:
    asked = value_in(settings.vllm_args, "--gpu-memory-utilization") or USABLE_SHARE
    try:
        if 0 < float(asked) <= 1:
            return min(float(asked), USABLE_SHARE)  # Unset, vLLM already takes all that it can.
    except ValueError:
        pass
    raise UsageError("--gpu-memory-utilization in --vllm-args takes a number above 0, up to 1.")


def _shared_by(unsplit: Layout, size: int, copies: int, share: float) -> Layout:
    layout = replace(unsplit, tensor_parallel=size, data_parallel=copies)
    smallest = min((gpu.gib or 0 for gpu in unsplit.gpus[: size * copies]), default=0)
    if not ((memory := unsplit.memory) and unsplit.context_length and smallest):
        return layout
    usable = share * smallest
    usable -= min(OVERHEAD_GIB, usable / 4)  # What fits a small share has small activations too.
    cache = max(0, usable - memory.weights_gib[unsplit.precision] / size)
    requests = cache / memory.request_gib(unsplit.context_length, size)
    layout = replace(layout, usable_gib=usable, cache_gib=cache, full_requests=requests)
    if not (memory.state_mib_per_request and cache):
        return layout
    # vLLM refuses to start if its limit, often 1024, exceeds the DeltaNet states it can hold.
    states = int(cache / memory.request_gib(0, size))
    return replace(layout, most_requests=max(1, min(MOST_REQUESTS, states)))
