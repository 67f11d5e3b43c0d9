"""This machine's GPUs and kernels. As a program, it prints them as JSON."""

import json
from importlib import import_module

DELTA_RULE_KERNEL, CONVOLUTION_KERNEL = "flash-linear-attention", "causal-conv1d"
DELTANET_KERNELS = {DELTA_RULE_KERNEL: "fla.ops", CONVOLUTION_KERNEL: "causal_conv1d"}


def missing_deltanet_kernels() -> list[str]:
    return [package for package, module in DELTANET_KERNELS.items() if not imports(module)]


def imports(module: str) -> bool:
    """transformers falls back without a word when a package is there and fails to import."""
    try:
        import_module(module)
    except Exception:  # A build for another torch or CUDA fails in many ways.
        return False
    return True


def visible_gpus() -> int:
    import torch

    return torch.cuda.device_count()


if __name__ == "__main__":
    import torch

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    sizes = [(card.total_memory, card.name) for card in cards]
    print(json.dumps([sizes, missing_deltanet_kernels()]))
