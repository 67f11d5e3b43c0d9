"""Holds the formulas of `redraft train plan` against measurements that a CPU can make.

    .venv/bin/python benchmarks/memory.py [layers] [models] [real] [zero] [flops]

layers  bytes a token in single layers of the presets' models
models  the peak of a step of the whole models, at the presets' lengths
real    a small model with real tensors: the peak, and the process's resident memory
zero    what DeepSpeed holds and saves on two CPU ranks, in bf16
flops   against PyTorch's FLOP counter

`layers` and `models` run the real modules on fake tensors, which have sizes and no data, and count
the live ones. GPU kernels cannot run here. Rows marked "stand-in" replace them with functions that
keep the tensors which their source says they keep.
"""

import gc
import os
import resource
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
import transformers.initialization
from peft import LoraConfig, get_peft_model
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode
from transformers.models.qwen3_5 import modeling_qwen3_5
from trl.kernels import chunked_logprob
from trl.trainer.utils import add_fused_lm_head

from redraft.presets import load_preset
from redraft_core.model_config import known_config, text_config
from redraft_train.installed import CONVOLUTION_KERNEL, DELTA_RULE_KERNEL
from redraft_train.plan.activations import Activations
from redraft_train.plan.architecture import empty_model, read_architecture
from redraft_train.plan.flops import training_flops
from redraft_train.plan.hardware import GIB, Hardware
from redraft_train.plan.needs import Needs
from redraft_train.settings import SftSettings

LARGE, SMALL = (text_config(known_config(f"Qwen/{name}")) for name in ("Qwen3.8-27B", "Qwen3-8B"))
LLAMA = {  # The sizes of SmolLM2-135M.
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
UNFUSED = (DELTA_RULE_KERNEL, CONVOLUTION_KERNEL)
GPU = Hardware(gpus=1, gpu_memory_gib=79.2, host_memory_gib=1024)
BARE_GPU = Hardware(gpus=1, gpu_memory_gib=79.2, host_memory_gib=1024, missing_kernels=UNFUSED)
CPU = Hardware(gpus=1, gpu_memory_gib=None, host_memory_gib=1024, missing_kernels=UNFUSED)
KINDS = {
    "LoRA": {"lora_rank": 32},
    "full": {"lora_rank": 0},
    "full as under ZeRO": {"lora_rank": 0, "zero_stage": 3},
}
MIB = 2**20


def report(label, planned, measured, unit):
    scale = {"KiB": 2**10, "MiB": MIB, "GiB": GIB, "TFLOP": 1e12}[unit]
    figures = f"planned {planned / scale:8.1f}  measured {measured / scale:8.1f} {unit}"
    print(f"{label:<72}{figures}  {planned / measured - 1:+.1%}", flush=True)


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


def build(config, settings, hardware):
    """The model in the precision that the trainer gives it, and the context of its forward pass."""
    whole_in_float32 = hardware.on_cpu or not (settings.lora_rank or settings.zero_stage)
    described = transformers.AutoConfig.for_model(**config)
    with transformers.initialization.no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(
            described, dtype=torch.float32 if whole_in_float32 else torch.bfloat16
        )
    model.tie_weights()
    add_fused_lm_head(model)
    if settings.activation_checkpointing:
        model.activation_checkpointing_enable(offload=settings.offload_activations)
    if rank := settings.lora_rank:
        # Fake parameters cannot be converted, and the adapters are made in float32 anyway.
        with patch("torch.nn.Module.to", lambda module, *_, **__: module):
            get_peft_model(model, LoraConfig(r=rank, target_modules="all-linear"))
    autocast = not (hardware.on_cpu or settings.zero_stage)
    return model.train(), torch.autocast("cpu", torch.bfloat16, enabled=autocast)


def loss_of(model, length):
    ids = torch.zeros(1, length, dtype=torch.long)
    return model(input_ids=ids, labels=ids, fused_lm_head=True).loss


def reduce_at_once(model):
    """ZeRO takes each gradient away as soon as it is whole."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None))


def one_layer(config, settings, hardware, length):
    """Bytes that the forward pass keeps or, with checkpointing, the backward pass's peak."""
    with as_on(hardware):
        model, autocast = build(config, settings, hardware)
        reduce_at_once(model)
        backbone = model.model
        backbone.norm = torch.nn.Identity()
        embedded = backbone.embed_tokens(torch.zeros(1, length, dtype=torch.long)).detach()
        with LiveBytes([*model.parameters(), embedded.requires_grad_()]) as live:
            with autocast:
                total = 2 * backbone(inputs_embeds=embedded.clone(), use_cache=False)[0]
            total = total.sum()
            if not settings.activation_checkpointing:
                return live.now
            total.backward()
    return live.peak


def layers():
    cases = [
        ("27B attention", LARGE | {"layer_types": ["full_attention"]}, GPU),
        ("27B DeltaNet, stand-in kernels", LARGE | {"layer_types": ["linear_attention"]}, GPU),
        ("27B DeltaNet, no kernels", LARGE | {"layer_types": ["linear_attention"]}, BARE_GPU),
        ("8B attention", SMALL, GPU),
    ]
    for name, config, hardware in cases:
        config = config | {"num_hidden_layers": 1}
        for kind, values in KINDS.items():
            settings = SftSettings(base_model=name, **values)
            sizes = Activations(read_architecture(config), settings, hardware)
            kept = sizes.delta_layer if "DeltaNet" in name else sizes.attention_layer
            # The difference of two lengths leaves out what does not grow with the length.
            length = 1024 if hardware.missing_kernels else 16384
            for what, planned in (
                ("kept", kept),
                ("peak", sizes.layer_input + kept + sizes.backward),
            ):
                run = settings.model_copy(update={"activation_checkpointing": what == "peak"})
                short, long = (one_layer(config, run, hardware, n * length) for n in (2, 3))
                report(f"{name}, {kind}: {what} a token", planned, (long - short) / length, "KiB")


def step_peak(config, settings, hardware, length):
    """Of a micro-batch in mid-training. Under ZeRO, without what lasts from step to step."""
    with LiveBytes() as live:
        model, autocast = build(config, settings, hardware)
        lasting = live.now if settings.zero_stage else 0
        if settings.zero_stage:
            reduce_at_once(model)
        else:
            trained = [p for p in model.parameters() if p.requires_grad]
            for parameter in trained:
                parameter.grad = torch.zeros_like(parameter)
            optimizer = torch.optim.AdamW(trained, fused=True)
            optimizer.step()
        live.peak = live.now
        with autocast:
            loss = loss_of(model, length)
        loss.backward()
    return live.peak - lasting


def models():
    cases = [
        ("qwen3.8-27b-lora", LARGE, {}),
        ("qwen3.8-27b-lora", LARGE, {"offload_activations": False, "max_length": 8192}),
        ("qwen3.8-27b-full", LARGE, {}),
        ("qwen3-8b-full", SMALL, {}),
        ("qwen3-8b-full", SMALL, {"max_length": 2048}),
        ("qwen3-8b-full", SMALL, {"zero_stage": 0, "max_length": 16384}),
    ]
    for preset, config, changes in cases:
        settings = SftSettings.parse(load_preset("sft", preset) | changes)
        parts = Needs(read_architecture(config), settings, GPU, settings.max_length, 0).tensors
        if settings.zero_stage:
            parts = {name: parts.get(name, 0) for name in ("activations", "layer", "loss")}
        with as_on(GPU):
            peak = step_peak(config, settings, GPU, settings.max_length)
        label = " ".join([preset, *(f"{key}={value}" for key, value in changes.items())])
        report(f"{label}, stand-in", sum(parts.values()), peak, "GiB")


def real():
    """Run it alone or first: resident memory is the most that this process has ever had."""
    settings, length = SftSettings(base_model="llama"), 1024
    needs = Needs(read_architecture(LLAMA), settings, CPU, length, 0)
    peak = step_peak(LLAMA, settings, CPU, length)
    label = f"135M Llama, LoRA, float32, {length} tokens"
    report(f"{label}: tensors", sum(needs.tensors.values()), peak, "MiB")
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    report(f"{label}: resident", sum(needs.host.values()), resident, "MiB")


def flops():
    """The counter takes attention's whole square, so it is halved here."""
    for name, config in (("8B", SMALL), ("27B", LARGE)):
        config, length = config | {"num_hidden_layers": 4}, 1024
        for rank in (0, 32):
            model = empty_model(config)
            model.enable_input_require_grads()
            if rank:
                with torch.device("meta"):
                    get_peft_model(model, LoraConfig(r=rank, target_modules="all-linear"))
            ids = torch.zeros(1, length, dtype=torch.long, device="meta")
            with FlopCounterMode(display=False) as counter:
                model(input_ids=ids, use_cache=True).logits.sum().backward()
            sizes = read_architecture(config)
            masked = 6 * sizes.attention_layers * sizes.queries * length**2
            # It also counts a depthwise convolution's backward pass as if it were dense.
            by_operation = counter.get_flop_counts()["Global"]
            counted = sum(n for op, n in by_operation.items() if "conv" not in str(op)) - masked
            label = f"4 layers of the {name}, LoRA rank {rank}, {length} tokens"
            report(label, training_flops(config, rank)(length), counted, "TFLOP")


def zero():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # DeepSpeed builds with ninja.
    environment = os.environ | {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1", "PATH": path}
    environment["PYTHONWARNINGS"] = "ignore"
    with tempfile.TemporaryDirectory() as folder:
        command = [*launch, "--master-addr=127.0.0.1", "--master-port=29631", __file__, folder]
        subprocess.run(command, env=environment, check=True)


def held_bytes():
    gc.collect()
    tensors = [o for o in gc.get_objects() if type(o) in (torch.Tensor, torch.nn.Parameter)]
    storages = {tensor.untyped_storage() for tensor in tensors if not tensor.is_meta}
    return sum(storage.nbytes() for storage in storages)


def zero_rank(folder):
    import deepspeed

    deepspeed.init_distributed("gloo")
    config = LLAMA | {"num_hidden_layers": 4, "vocab_size": 4096}
    two = Hardware(gpus=2, gpu_memory_gib=79.2, host_memory_gib=1024)
    for stage in (2, 3):
        settings = SftSettings(base_model="llama", lora_rank=0, zero_stage=stage)
        before = held_bytes()
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16
        )
        engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.AdamW(model.parameters()),
            config={
                "train_micro_batch_size_per_gpu": 1,
                "gradient_accumulation_steps": 2,
                "bf16": {"enabled": True},
                "data_types": {"grad_accum_dtype": "fp32"},
                "communication_data_type": "fp32",
                # Buffers this small leave only what grows with the model.
                "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
            },
        )
        ids = torch.zeros(1, 8, dtype=torch.long)
        for _ in range(4):
            engine.backward(engine(input_ids=ids, labels=ids).loss)
            held = held_bytes() - before
            engine.step()
        engine.save_checkpoint(step := folder / str(stage))
        if engine.global_rank == 0:
            needs = Needs(read_architecture(config), settings, two, 8, 0)
            planned = sum(needs.tensors[part] for part in ("weights", "gradients", "optimizer"))
            report(f"ZeRO-{stage}: weights, gradients and optimizer a rank", planned, held, "MiB")
            saved = sum(file.stat().st_size for file in step.rglob("*.pt"))
            report(f"ZeRO-{stage}: a saved step", needs.saved_step, saved, "MiB")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    parts = {part.__name__: part for part in (real, layers, models, flops, zero)}
    if "LOCAL_RANK" in os.environ:
        zero_rank(Path(sys.argv[1]))
    elif unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    else:
        for name in sys.argv[1:] or parts:
            parts[name]()
