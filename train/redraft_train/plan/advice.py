"""Changes that make a training fit. Each is planned again before it is offered."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, count
from math import ceil
from typing import Any

import msgspec

from redraft_train.plan.hardware import GIB
from redraft_train.plan.needs import Needs
from redraft_train.settings import SftSettings

_LENGTH_STEP, _NO_STATED_CONTEXT = 256, 2**20
_GPUS_PER_NODE, _MOST_GPUS = 8, 64
_MOST_OFFERS = 3

Change = dict[str, Any]


def longest_fitting(needs: Needs) -> int | None:
    """The largest `max_length` that fits whatever the data, within the model's context."""
    context = needs.model.context or _NO_STATED_CONTEXT
    lengths = [*range(_LENGTH_STEP, context, _LENGTH_STEP), context]
    fitting = bisect_left(lengths, True, key=lambda n: bool(replace(needs, length=n).short_of))
    return lengths[fitting - 1] if fitting else None


def advise(needs: Needs) -> tuple[str, ...]:
    """Alternatives, of which any one is enough."""
    if not needs.short_of:
        return ()
    offers = [*_kernels(needs), *_other_settings(needs), *_more_gpus(needs), *_more_room(needs)]
    return tuple(offers) or ("Choose a smaller base model, or GPUs with more memory.",)


def _changed(needs: Needs, change: Change) -> Needs:
    settings = SftSettings.model_validate(needs.settings.model_dump() | change)
    return replace(needs, settings=settings, length=min(needs.length, settings.max_length))


def _offer(needs: Needs, change: Change, *flags: str) -> str:
    sets = (f"--set {key}={str(value).lower()}" for key, value in change.items())
    gpu, host = (sum(parts.values()) / GIB for parts in (needs.gpu, needs.host))
    memory = f"{gpu:.1f} GiB a GPU, " * (not needs.hardware.on_cpu) + f"{host:.0f} GiB on the host"
    return f"{' '.join((*flags, *sets))} ({memory})"


def _kernels(needs: Needs) -> Iterator[str]:
    fused = replace(needs, hardware=msgspec.structs.replace(needs.hardware, missing_kernels=()))
    if not needs.hardware.on_cpu and not fused.short_of:
        yield _offer(fused, {}, "pip install", *needs.hardware.missing_kernels)


def _savings(needs: Needs) -> Change:
    """The settings that could still save memory, least costly first."""
    now, on_gpu = needs.settings, not needs.hardware.on_cpu
    options = {
        "keep_checkpoints": ("disk" in needs.short_of, 1),
        "micro_batch_size": (True, 1),
        "activation_checkpointing": (True, True),
        "zero_stage": (on_gpu, 3),
        "offload_activations": (on_gpu, not now.offload_activations),
        "offload_optimizer": (on_gpu, not now.offload_optimizer),
        "lora_rank": (not 0 < now.lora_rank < 16, 16),
    }
    return {k: new for k, (applies, new) in options.items() if applies and getattr(now, k) != new}


def _variants(needs: Needs) -> Iterator[tuple[Change, Needs]]:
    """Every valid combination of the savings, fewest first."""
    savings = _savings(needs).items()
    for size in range(len(savings) + 1):
        for change in map(dict, combinations(savings, size)):
            try:
                yield change, _changed(needs, change)
            except ValueError:  # Settings that exclude each other.
                continue


def _other_settings(needs: Needs) -> Iterator[str]:
    found: list[Change] = []
    for change, variant in _variants(needs):
        needless = any(change.keys() >= smaller.keys() for smaller in found)
        if not needless and not variant.short_of and len(found) < _MOST_OFFERS:
            found.append(change)
            yield _offer(variant, change)
    # Shorter sequences: alone or, if nothing else has helped, with what allows the longest.
    lengths = [({}, longest_fitting(needs))]
    if not found and not lengths[0][1]:
        lengths = [(change, longest_fitting(variant)) for change, variant in _variants(needs)]
    change, length = max(lengths, key=lambda pair: pair[1] or 0)
    if length:
        change = change | {"max_length": length}
        yield _offer(_changed(needs, change), change)


def _more_gpus(needs: Needs) -> Iterator[str]:
    """Doubling them, on hosts that have as much memory for each GPU as this one."""
    now, settings = needs.hardware, needs.settings
    for ranks in (2**power for power in count(now.ranks.bit_length())):
        if now.on_cpu or ranks > _MOST_GPUS:
            return
        gpus = now.gpus if now.nodes > 1 else max(now.gpus, min(ranks, _GPUS_PER_NODE))
        nodes, host = ceil(ranks / gpus), now.host_memory_gib * gpus / now.gpus
        hardware = msgspec.structs.replace(now, gpus=gpus, nodes=nodes, host_memory_gib=host)
        at_once = hardware.ranks * settings.micro_batch_size
        batch = ceil(settings.batch_size / at_once) * at_once
        batched: Change = {"batch_size": batch} if batch != settings.batch_size else {}
        for change in (batched, batched | {"zero_stage": 3}):
            if not (larger := replace(_changed(needs, change), hardware=hardware)).short_of:
                yield _offer(larger, change, f"--gpus {gpus}", *[f"--nodes {nodes}"] * (nodes > 1))
                return


def _more_room(needs: Needs) -> Iterator[str]:
    if "GPU memory" in needs.short_of:
        return
    wanted = {
        "host memory": sum(needs.host.values()),
        "disk": needs.disk["steps"] + needs.disk["export"],
    }
    sizes = (f"{ceil(wanted[short] / GIB):,} GiB of {short}" for short in needs.short_of)
    yield f"A machine with {' and '.join(sizes)}"
