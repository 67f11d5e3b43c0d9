"""Runs a model on tensors that have sizes and no data, and counts the live bytes.

GPU kernels cannot run here. Their stand-ins keep the tensors which their source says they keep.
"""

import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import transformers.initialization
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.qwen3_5 import modeling_qwen3_5
from trl.kernels import chunked_logprob


class LiveBytes(TorchDispatchMode):
    """Counts each storage from the operation that makes it until it is freed."""

    def __init__(self, existing=()):
        super().__init__()
        self.now = self.peak = 0
        self._seen = weakref.WeakSet(tensor.untyped_storage() for tensor in existing)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if torch.is_tensor(tensor) and (storage := tensor.untyped_storage()) not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size):
        self.now += size
        self.peak = max(self.peak, self.now)


class StandInDeltaRule(torch.autograd.Function):
    """Allocates as `chunk_gated_delta_rule` of flash-linear-attention 0.5.2 does."""

    @staticmethod
    def forward(ctx, query, key, value, decay, beta):
        kept = (t.clone(memory_format=torch.contiguous_format) for t in (query, key, value, decay))
        ctx.save_for_backward(*kept, beta, value.new_empty(*value.shape[:3], 64))
        return value.new_empty(value.shape)

    @staticmethod
    def backward(ctx, gradient):
        inputs = ctx.saved_tensors[:5]
        # Eight tensors like the values, and the states of all chunks with their gradients.
        workspace = gradient.new_empty(8 + 2 * inputs[1].shape[-1] // 64, *gradient.shape)
        return tuple(map(torch.empty_like, (*inputs, workspace)))[:5]


class StandInConvolution(torch.autograd.Function):
    """causal-conv1d keeps only its input."""

    @staticmethod
    def forward(ctx, mixed, weight):
        ctx.save_for_backward(mixed, weight)
        return torch.empty_like(mixed)

    @staticmethod
    def backward(ctx, gradient):
        return tuple(map(torch.empty_like, ctx.saved_tensors))


def off_the_device(**_):
    return saved_tensors_hooks(
        lambda tensor: (tensor.shape, tensor.dtype),
        lambda packed: torch.empty(packed[0], dtype=packed[1]),
    )


@contextmanager
def as_on(hardware):
    """Fake tensors, and the stand-ins for that GPU's kernels."""
    with ExitStack() as stack:
        stand_ins = [(transformers.modeling_utils, "save_on_cpu", off_the_device)]
        # On a GPU, these three work in place.
        in_place = "_forward_tile", "_backward_tile", "_addmm_fp32"
        stand_ins += [(chunked_logprob, name, lambda *_, **__: None) for name in in_place]
        if not hardware.missing_kernels:
            kernels = {
                "torch_chunk_gated_delta_rule": lambda *qkv, g, beta, **_: (
                    StandInDeltaRule.apply(*qkv, g, beta),
                    None,
                ),
                "causal_conv1d_fn": lambda x, weight, *_, **__: StandInConvolution.apply(x, weight),
            }
            stand_ins += [(modeling_qwen3_5, name, kernel) for name, kernel in kernels.items()]
        for stand_in in stand_ins:
            stack.enter_context(patch.object(*stand_in))
        # Fake positions cannot be searched for packed sequences, and there are none.
        stack.enter_context(patch("transformers.masking_utils.find_packed_sequence_indices", noop))
        yield stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))


def noop(*_):
    return None
