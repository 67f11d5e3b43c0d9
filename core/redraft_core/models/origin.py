"""What is known of the model behind a name, and how it was served."""

from collections.abc import Iterable, Iterator, Set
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
    """Those of `some` that `others` have too, or whose environment is split otherwise there."""
    ours, theirs = set(map(str.casefold, some)), set(map(str.casefold, others))
    crossed = {one for one, _ in _split_otherwise(ours, theirs)}
    crossed |= {one for _, one in _split_otherwise(theirs, ours)}
    return sorted(ours & theirs | crossed)


def _split_otherwise(some: Set[str], others: Set[str]) -> Iterator[tuple[str, str]]:
    """Only the stages' splits of a whole environment are known to have no task in common."""
    for one in (source for source in some if WHOLE in source):
        environment, _, split = one.rpartition(WHOLE)
        for other in others:
            if environment in (other, other.rpartition("/")[0]) and (
                split == "evaluation" or WHOLE not in other
            ):
                yield one, other


def origin_conflicts(old: Origin, new: Origin) -> list[str]:
    if structs.replace(old, serving=new.serving) != new:
        return ["the model's weights changed, or its config"]
    return differences(*({"serve": o.serving and o.serving.defining()} for o in (old, new)))
