"""Which sequences make each step. It depends on the seed, and never on the number of GPUs."""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import TypeVar

from redraft_train.settings import SftSettings

T = TypeVar("T")
Group = tuple[int, ...]
"""The sequences that share a row of a batch: one, unless they are packed."""
Step = list[Group]
_STEPS_SORTED_TOGETHER = 100


def group_sequences(lengths: Sequence[int], settings: SftSettings) -> list[Group]:
    if not settings.packing:
        return [(number,) for number in range(len(lengths))]
    groups: list[Group] = []
    free_space: list[tuple[int, int]] = []  # Best fit, longest first.
    for number in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        if (fit := bisect_left(free_space, (lengths[number], 0))) < len(free_space):
            free, group = free_space.pop(fit)
        else:
            free, group = settings.max_length, len(groups)
            groups.append(())
        groups[group] += (number,)
        insort(free_space, (free - lengths[number], group))
    return groups


def count_steps(sequences: int, settings: SftSettings) -> int:
    return math.ceil(round(settings.epochs * math.ceil(sequences / settings.batch_size), 9))


def training_steps(lengths: Sequence[int], settings: SftSettings) -> list[Step]:
    """Each epoch holds each sequence once, among others of like length."""
    import torch

    groups, size = group_sequences(lengths, settings), settings.batch_size
    steps: list[Step] = []
    for epoch in range(math.ceil(settings.epochs)):
        generator = torch.Generator().manual_seed(settings.seed + 1_000_003 * epoch)
        shuffled = [groups[n] for n in torch.randperm(len(groups), generator=generator).tolist()]
        if size == 1:
            steps += _chunks(shuffled, size)
            continue
        windows = _chunks(shuffled, size * _STEPS_SORTED_TOGETHER)
        grouped = [step for window in windows for step in steps_by_length(window, lengths, size)]
        steps += [grouped[n] for n in torch.randperm(len(grouped), generator=generator).tolist()]
    steps = steps[: count_steps(len(groups), settings)]
    if size > 1:  # The longest goes first, so that memory runs out at once or never.
        first_epoch = range(min(len(steps), math.ceil(len(groups) / size)))
        longest = max(first_epoch, key=lambda n: sum(lengths[each] for each in steps[n][0]))
        steps.insert(0, steps.pop(longest))
    return steps


def steps_by_length(groups: Sequence[Group], lengths: Sequence[int], size: int) -> list[Step]:
    return _chunks(sorted(groups, key=lambda group: -sum(lengths[n] for n in group)), size)


def micro_batches(step: Step, settings: SftSettings) -> list[Step]:
    """As many for every step, so a short step ends with empty ones rather than repeat data."""
    size = settings.micro_batch_size
    return [step[start : start + size] for start in range(0, settings.batch_size, size)]


def _chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
