"""Holds out whole environments, and gives each stage its own tasks of the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.files import SPEC, checksum
from redraft_core.models.origin import WHOLE
from redraft_core.settings.base import Names, Pairs
from redraft_synth.admission.drafts import Draft, Files
from redraft_tasks.folders.finding import task_folders

EVALUATION = "evaluation"
SHARES = {"mining": 3, "selection": 2, "resft": 2, "orpo": 3}
Side = Literal["training", "held-out", "both"]


def _share(hold_out: Sequence[str]) -> float | None:
    try:
        return float(*hold_out)
    except (TypeError, ValueError):
        return None


def _names_or_share(hold_out: tuple[str, ...]) -> tuple[str, ...]:
    if not hold_out or not (_share(hold_out) is None or 0 <= float(hold_out[0]) < 1):
        raise ValueError("name environments, or give a share from 0 to under 1, such as 0.2.")
    return hold_out


def _weights(pairs: Sequence[str]) -> dict[str, int]:
    given = dict(pair.rsplit("=", 1) for pair in pairs)
    for split, weight in given.items():
        if split not in SHARES:
            raise ValueError(f"'{split}' takes no share. {suggest(split, SHARES)}")
        if not (weight.isdecimal() and int(weight) <= 100):
            raise ValueError(f"the share of {split} must be a whole number from 0 to 100.")
    weights = SHARES | {split: int(weight) for split, weight in given.items()}
    if not weights["mining"]:
        raise ValueError("mining needs a share, since rollouts take that split.")
    return weights


HoldOut = Annotated[Names, AfterValidator(_names_or_share)]
SplitShares = Annotated[Pairs, AfterValidator(lambda pairs: _weights(pairs) and pairs)]


@dataclass(frozen=True)
class ToolDraft:
    draft: Draft
    environment: str
    number: int
    """Within its environment. It does not change when other tasks are added."""
    family: str
    """Environments of one family are on the same side."""


def split_by_environment(
    tasks: Sequence[ToolDraft], hold_out: Sequence[str], shares: Sequence[str], side: Side = "both"
) -> list[Draft]:
    """A split follows from the task's own environment and number, and from no other task."""
    held_out = _held_out({task.environment: task.family for task in tasks}, hold_out)
    weights = _weights(shares)
    # Interleaved, so that the first few tasks already have the shares.
    turns = [(k / weight, split) for split, weight in weights.items() for k in range(weight)]
    cycle = [split for _, split in sorted(turns, key=lambda turn: turn[0])]
    drafts = []
    for task in tasks:
        is_held_out = task.environment in held_out
        if side in ("both", "held-out" if is_held_out else "training"):
            split = EVALUATION if is_held_out else cycle[task.number % len(cycle)]
            files = partial(_in_split, task.draft.files, split)
            drafts.append(Draft(task.draft.name, files, f"{task.environment}{WHOLE}{split}"))
    if not drafts:
        raise UsageError(
            f"hold_out leaves no environment for the {side} tasks. Hold out some of the "
            "environments, but not all."
        )
    return drafts


def _held_out(families: dict[str, str], hold_out: Sequence[str]) -> set[str]:
    if (share := _share(hold_out)) is None:
        for name in hold_out:
            if name not in families:
                raise UsageError(
                    f"'{name}' cannot be held out, as it is not among these tasks' environments. "
                    + suggest(name, families)
                )
        named = {families[name] for name in hold_out}
        return {name for name, own in families.items() if own in named}
    held = {name for name, own in families.items() if int(checksum(own)[:12], 16) < share * 16**12}
    if share and len(held) in (0, len(families)):
        raise UsageError(
            f"A share of {share:g} holds out {len(held)} of {counted(len(families), 'environment')}"
            f", since each is drawn on its own. Name those to hold out, such as {max(families)}."
        )
    return held


def _in_split(make: Callable[[], Files], split: str) -> Files:
    files = make()
    # As text, since parsing it would take longer than admitting the task.
    spec = re.sub(r"(?m)^split: \w+$", f"split: {split}", str(files[SPEC]))
    return {**files, SPEC: f"{spec}split_by: environment\n"}


def split_counts(home: Path) -> dict[str, Counter[str]]:
    """For each split of the folder's tasks that are split by environment, how many each has."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for folder, family in task_folders(home).items():
        environment, _, split = family.source_of(folder).partition(WHOLE)
        counts[split][environment] += 1
    return {split: counts[split] for split in (*SHARES, EVALUATION) if split in counts}


def describe_splits(counts: dict[str, Counter[str]]) -> list[str]:
    return [
        f"{split}: {counted(own.total(), 'task')} of {counted(len(own), 'environment')}"
        + (f", held out whole: {', '.join(sorted(own))}." if split == EVALUATION else ".")
        for split, own in counts.items()
    ]
