"""What is known of the model behind a name, and how it was served."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from msgspec import Struct, structs

from redraft_core.base.files import differences

WHOLE = "/whole-"
"""Joins an environment and a split, if that environment is trained on or held out as a whole."""


class Serving(Struct, frozen=True):
    """How a server that Redraft started was set."""

    engine: str
    context_length: int | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    quantization: str | None = None
    version: str | None = None
    """The engine's, which only the running server knows."""
    cpu_dtype: str | None = None
    vllm_args: str = ""
    tensor_parallel: int = 1
    data_parallel: int = 1
    temperature: float | None = None
    """For requests that set none."""
    waived_checks: tuple[str, ...] = ()
    models_own: tuple[str, ...] = ()
    """The settings above that were left unset, and so follow from the model."""
    exported_as: str | None = None
    """How the checkpoint itself is quantised. That is part of the model, and no setting."""
    draft_tokens: int = 0

    def defining(self) -> dict[str, Any]:
        """What cannot change within a run."""
        names = "engine", "context_length", "tool_parser", "reasoning_parser", "quantization"
        return {name: getattr(self, name) for name in names}


class Origin(Struct, frozen=True):
    """What is known of the model behind a name."""

    weights: str | None = None
    """A checksum, so that two checkpoints served under one name are never taken for one."""
    stand_in: str | None = None
    """Set when it is no real model, or learned from none."""
    trained_on: tuple[str, ...] = ()
    """The sources of the tasks that it was fine-tuned on."""
    serving: Serving | None = None
    is_learning: bool = False
    """It is in training, on these very episodes."""


def split_of(source: str) -> str:
    """What follows the environment in a tool task's source."""
    return source.replace(WHOLE, "/").rpartition("/")[2] if "/" in source else ""


def shared_sources(some: Iterable[str], others: Iterable[str]) -> list[str]:
    """Two ways to split an environment can put one task in training and in `evaluation`."""
    ours, theirs = set(map(str.casefold, some)), set(map(str.casefold, others))
    crossed = {
        one
        for one, other in product(*([s for s in side if "/" in s] for side in (ours, theirs)))
        if (WHOLE in one or WHOLE in other)
        and one.rpartition("/")[0] == other.rpartition("/")[0]
        and "evaluation" in (split_of(one), split_of(other))
    }
    return sorted(ours & theirs | crossed)


def origin_conflicts(old: Origin, new: Origin) -> list[str]:
    if structs.replace(old, serving=new.serving) != new:
        return ["the model's weights changed, or its config"]
    return differences(*({"serve": o.serving and o.serving.defining()} for o in (old, new)))
