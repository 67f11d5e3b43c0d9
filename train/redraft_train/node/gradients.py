"""Each fused kernel, as a training calls it, against plain PyTorch in float32 on the CPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.qwen3_5 import modeling_qwen3_5
from trl.kernels import ChunkedLogProbFunction

from redraft_core.base.errors import UsageError
from redraft_train.base_models import base_config
from redraft_train.installed import CONVOLUTION_KERNEL, DELTA_RULE_KERNEL, missing_deltanet_kernels
from redraft_train.plan.architecture import DeltaNet, empty_model, read_architecture
from redraft_train.ranks.kernels import attention_kernel, check_kernels
from redraft_train.settings import TrainSettings

TOLERANCE = 0.02
"""Of a tensor's norm. The fault in fla-org/flash-linear-attention#640 shows as 0.04."""
_LENGTH = 320
"""Several of the delta rule's chunks, and no multiple of attention's blocks of 128."""
Function = Callable[..., Any]


@dataclass(frozen=True)
class Kernel:
    name: str
    fused: Function
    reference: Function
    inputs: dict[str, torch.Tensor]
    """In the types that a training gives it."""


def check(settings: TrainSettings) -> str:
    # First what a training itself refuses: a faulty Triton, and packing that leaks.
    warnings = check_kernels(settings.model_copy(update={"offload_optimizer": False}))
    config = base_config(settings.base_model)
    if read_architecture(config).delta_layers and missing_deltanet_kernels():
        # transformers would fall back, and the reference be compared with itself.
        raise UsageError(" ".join(warnings))
    errors = {kernel.name: compare(kernel, "cuda") for kernel in kernels_of(config)}
    each = ", ".join(f"{name} {error:.1%}" for name, error in errors.items())
    return " ".join([f"Outputs and gradients agree with float32, to within: {each}.", *warnings])


def compare(kernel: Kernel, device: str) -> float:
    """The largest relative error, of the output or of any input's gradient."""
    exact = _results(kernel.reference, {key: x.float() for key, x in kernel.inputs.items()})
    try:
        fused = _results(kernel.fused, {key: x.to(device) for key, x in kernel.inputs.items()})
    except Exception as error:
        raise RuntimeError(f"{kernel.name} does not run: {error}") from error
    errors = {what: float((fused[what] - x).norm() / x.norm()) for what, x in exact.items()}
    for what, off in errors.items():
        if not off <= TOLERANCE:  # Also if it is not a number.
            raise UsageError(
                f"{kernel.name} computes {what} wrongly: it is off by {off:.1%}, and "
                f"{TOLERANCE:.0%} is allowed for rounding. Do not train with it. Install other "
                "releases of it and of Triton."
            )
    return max(errors.values())


def _results(function: Function, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    leaves = [x.detach().requires_grad_() for x in inputs.values()]
    output = function(*leaves)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    gradients = torch.autograd.grad(output, leaves, upstream.to(output))
    names = "its output", *(f"the gradient of {key}" for key in inputs)
    return {n: x.detach().float().cpu() for n, x in zip(names, (output, *gradients), strict=True)}


def kernels_of(config: dict[str, Any]) -> Iterator[Kernel]:
    """With the model's own heads, since their size and number choose the code that runs."""
    torch.manual_seed(1)
    model, text = read_architecture(config), empty_model(config).config
    size = model.queries // text.num_attention_heads
    yield _attention(model.queries // size, model.keys // size, size)
    if model.delta and model.delta_layers:
        yield _delta_rule(model.delta)
        yield _convolution(model.delta, text.linear_conv_kernel_dim)
    yield _loss()


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape).bfloat16()


def _attention(query_heads: int, key_heads: int, size: int) -> Kernel:
    name, groups = attention_kernel(), query_heads // key_heads
    layer = SimpleNamespace(
        config=SimpleNamespace(_attn_implementation=name),
        num_key_value_groups=groups,
        is_causal=True,
    )

    def fused(*qkv: torch.Tensor) -> Any:
        heads_first = (x.transpose(1, 2) for x in qkv)
        return ALL_ATTENTION_FUNCTIONS[name](layer, *heads_first, None, scaling=size**-0.5)[0]

    def reference(query: torch.Tensor, *shared: torch.Tensor) -> torch.Tensor:
        key, value = (x.repeat_interleave(groups, dim=2) for x in shared)
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) * size**-0.5
        future = torch.full((_LENGTH, _LENGTH), -torch.inf).triu(1)
        return torch.einsum("bhqk,bkhd->bqhd", (scores + future).softmax(-1), value)

    heads = {"query": query_heads, "key": key_heads, "value": key_heads}
    inputs = {key: _random(1, _LENGTH, count, size) for key, count in heads.items()}
    return Kernel(name, fused, reference, inputs)


def _delta_rule(delta: DeltaNet) -> Kernel:
    def either(*inputs: torch.Tensor) -> Any:
        """transformers takes the kernel for tensors on a GPU, and plain PyTorch for others."""
        *qkv, g, beta = inputs
        rule = modeling_qwen3_5.torch_chunk_gated_delta_rule
        return rule(*qkv, g=g, beta=beta, use_qk_l2norm_in_kernel=True)[0]

    inputs = {
        "query": _random(1, _LENGTH, delta.key_heads, delta.key_size),
        "key": _random(1, _LENGTH, delta.key_heads, delta.key_size),
        "value": _random(1, _LENGTH, delta.value_heads, delta.value_size),
        # Slow, so that each chunk's state still counts in the next.
        "decay": -0.05 * torch.rand(1, _LENGTH, delta.value_heads),
        "beta": _random(1, _LENGTH, delta.value_heads).sigmoid(),
    }
    return Kernel(DELTA_RULE_KERNEL, either, either, inputs)


def _convolution(delta: DeltaNet, width: int) -> Kernel:
    def either(states: torch.Tensor, weight: torch.Tensor) -> Any:
        convolve = modeling_qwen3_5.causal_conv1d_fn
        return convolve(states.transpose(1, 2), weight, None, activation="silu")

    channels = 2 * delta.key_heads * delta.key_size + delta.value_heads * delta.value_size
    inputs = {"states": _random(1, _LENGTH, channels), "weight": _random(channels, width)}
    return Kernel(CONVOLUTION_KERNEL, either, either, inputs)


def _loss() -> Kernel:
    hidden, vocabulary, tile = 256, 5000, 2048
    targets = torch.randint(vocabulary, (_LENGTH,))

    def fused(states: torch.Tensor, weight: torch.Tensor) -> Any:
        labels = targets.to(states.device)
        arguments = states, weight, None, labels, 1.0, tile, None, 1.0, ()
        return ChunkedLogProbFunction.apply(*arguments)[0]

    def reference(states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return -torch.nn.functional.cross_entropy(states @ weight.T, targets, reduction="none")

    inputs = {"states": _random(_LENGTH, hidden), "weight": _random(vocabulary, hidden) / 16}
    return Kernel("TRL's tiled loss", fused, reference, inputs)
