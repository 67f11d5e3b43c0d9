"""Before a training: which slow kernels it would use, and whether its kernels can be trusted."""

import copy
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module
from importlib.metadata import version
from math import gcd
from typing import Any

import torch
import transformers

from redraft_core.base.errors import UsageError
from redraft_train.base_models import base_config
from redraft_train.data.collation import packed
from redraft_train.installed import FUSED_FAMILIES, INSTALL_KERNELS, imports, missing_kernels
from redraft_train.kernels.attention import QUADRATIC, attention_kernel, sdpa_backend
from redraft_train.kernels.comparison import compare, delta_rule
from redraft_train.kernels.fused import avoid_faulty_tile, fuse
from redraft_train.plan.architecture import Architecture, read_architecture
from redraft_train.settings import SftSettings, TrainSettings
from redraft_train.zero import build_offloaded_optimizer

WITHOUT_KERNELS = (
    "The fused kernels are missing or fail to import, so training is slower and takes more memory, "
    f"DeltaNet layers several times so. In Redraft's checkout, run `{INSTALL_KERNELS}`."
)


def check_kernels(settings: TrainSettings) -> list[str]:
    """Refuses what this machine would compute wrongly or not at all, and returns warnings."""
    config = base_config(settings.base_model)
    is_packed = isinstance(settings, SftSettings) and settings.packing
    warnings = ["There is no GPU, so training runs on the CPU, in float32, without fused kernels."]
    if torch.cuda.is_available():
        refuse_broken_triton()
        model = read_architecture(config)
        ranks = gcd(settings.gpus_per_sequence, model.head_groups)  # The plan refuses any other.
        warnings = [*_attention_warnings(model, is_packed), *_layer_warnings(model, ranks)]
    if is_packed:
        _refuse_leaky_packing(transformers.AutoConfig.for_model(**config))
    if settings.offload_optimizer:
        with redirect_stdout(sys.stderr):
            build_offloaded_optimizer()
    return warnings


def refuse_broken_triton() -> None:
    """It imports without a compiler, as fla does, and the loss would fail in the first step."""
    if not imports("triton"):
        return
    try:
        import_module("triton").runtime.driver.active.utils.get_device_properties(0)
    except Exception as error:
        raise UsageError(
            "Triton cannot start on this GPU. It needs gcc, Python's headers (python3-dev) and the "
            f"driver's libcuda.so.1. It says: {error}"
        ) from None


def _attention_warnings(model: Architecture, is_packed: bool) -> Iterator[str]:
    if attention_kernel() != "sdpa":
        return
    if is_packed:
        yield "Without flash-attn, packing needs a mask of the length squared, and slow attention."
    elif sdpa_backend(model, "cuda") == QUADRATIC:
        yield (
            "PyTorch has no fused attention for this model on this GPU, so its memory grows with "
            "the length squared. Install flash-attn."
        )


def _layer_warnings(model: Architecture, ranks: int) -> Iterator[str]:
    if missing_kernels():
        yield WITHOUT_KERNELS
        return
    if model.model_type not in FUSED_FAMILIES:
        yield f"The norms, MLPs and any convolutions of {model.model_type} models are not fused."
    if model.delta and model.delta_layers and avoid_faulty_tile():
        triton = f"Triton {version('triton')} miscompiles some DeltaNet kernels on this GPU"
        try:
            # Another number of heads is another program, and is tuned to another tile.
            error = compare(delta_rule(model.delta.shared_by(ranks)), "cuda")
        except UsageError as wrong:
            raise UsageError(f"{wrong} {triton}. Install Triton 3.7.1 or newer.") from None
        yield (
            f"{triton}, so those are left out. The others agree with plain PyTorch to within "
            f"{error:.1%}, and may be slower. Install Triton 3.7.1 or newer."
        )


def _refuse_leaky_packing(config: Any) -> None:
    """On one random layer of each kind, a sequence must not depend on what is packed before it."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = fuse(_one_layer_of_each_kind(config).to(device))
    one, other, own = ({"input_ids": ids, "labels": ids} for ids in torch.randint(256, (3, 100)))

    def output(*sequences: dict[str, Any]) -> torch.Tensor:
        batch = {k: v.to(device) if torch.is_tensor(v) else v for k, v in packed(sequences).items()}
        del batch["labels"]
        with torch.no_grad():
            return torch.as_tensor(model(**batch, use_cache=False).logits[0, -100:]).float()

    try:
        after_one, after_other = output(one, own), output(other, own)
    except ValueError as error:
        raise UsageError(
            "Packing fails its leak test, which checks that packed sequences cannot see each "
            f"other: {error} Set packing=false."
        ) from None
    # Equal shapes round alike, so even in bfloat16 any difference is a leak.
    if not (leak := float((after_one - after_other).abs().max())) <= 1e-5:
        raise UsageError(
            f"Packing fails its leak test: a sequence moved the next one's logits by {leak:.1e}. "
            "Set packing=false."
        )


def _one_layer_of_each_kind(config: Any) -> Any:
    config = copy.deepcopy(config.get_text_config())
    kinds = list(dict.fromkeys(getattr(config, "layer_types", None) or ()))
    config.update({"vocab_size": 256, "intermediate_size": 64, "pad_token_id": None})
    config.num_hidden_layers = len(kinds) or 1
    if kinds:
        config.layer_types = kinds
    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    return transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, attn_implementation=attention_kernel()
    ).eval()
