"""Chooses the fused kernels that are installed, and tests that packing does not leak in them."""

import copy
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

import torch
import transformers
from packaging.version import Version

from redraft_core.base.errors import UsageError
from redraft_core.store.model_config import layer_types
from redraft_train.base_models import base_config
from redraft_train.data.collation import packed
from redraft_train.installed import DELTA_RULE_KERNEL, imports, missing_deltanet_kernels
from redraft_train.settings import SftSettings, TrainSettings
from redraft_train.zero import build_offloaded_optimizer

_HOPPER = 9


def attention_kernel() -> str:
    if torch.cuda.is_available():
        is_hopper = torch.cuda.get_device_capability()[0] == _HOPPER
        if is_hopper and transformers.utils.is_flash_attn_3_available():
            return "flash_attention_3"
        if transformers.utils.is_flash_attn_2_available() and imports("flash_attn"):
            return "flash_attention_2"
    return "sdpa"


def check_kernels(settings: TrainSettings) -> list[str]:
    """Refuses what this machine would compute wrongly or not at all, and returns warnings."""
    config = base_config(settings.base_model)
    warnings = _warnings(config)
    if isinstance(settings, SftSettings) and settings.packing:
        _refuse_leaky_packing(transformers.AutoConfig.for_model(**config))
    if settings.offload_optimizer:
        with redirect_stdout(sys.stderr):
            build_offloaded_optimizer()
    return warnings


def _warnings(config: dict[str, Any]) -> list[str]:
    if not torch.cuda.is_available():
        return ["There is no GPU, so training runs on the CPU, in float32, without fused kernels."]
    warnings = []
    if attention_kernel() == "sdpa":
        warnings.append("flash-attn is missing or broken, so attention uses PyTorch's kernels.")
    if "linear_attention" in layer_types(config):
        if missing := missing_deltanet_kernels():
            warnings.append(
                "The DeltaNet layers run without fused kernels, several times slower and in far "
                f"more memory. Run `pip install {' '.join(missing)}`."
            )
        if DELTA_RULE_KERNEL not in missing:
            refuse_faulty_triton(version("triton"), torch.cuda.get_device_capability()[0])
    return warnings


def refuse_faulty_triton(triton: str, capability: int) -> None:
    # fla-org/flash-linear-attention#640
    if capability == _HOPPER and Version("3.4") <= Version(triton) < Version("3.7.1"):
        raise UsageError(
            f"With Triton {triton}, the DeltaNet kernels compute wrong gradients on this GPU. "
            "Install Triton 3.7.1 or newer."
        )


def _refuse_leaky_packing(config: Any) -> None:
    """On one random layer of each kind, a sequence must not depend on what is packed before it."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = _one_layer_of_each_kind(config).to(device)
    one, other, own = ({"input_ids": ids, "labels": ids} for ids in torch.randint(256, (3, 100)))

    def output(*sequences: dict[str, Any]) -> torch.Tensor:
        batch = {k: v.to(device) if torch.is_tensor(v) else v for k, v in packed(sequences).items()}
        del batch["labels"]
        with torch.no_grad():
            return torch.as_tensor(model(**batch, use_cache=False).logits[0, -100:]).float()

    try:
        after_one, after_other = output(one, own), output(other, own)
    except ValueError as error:
        raise UsageError(f"Packing fails its leak test: {error} Set packing=false.") from None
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
