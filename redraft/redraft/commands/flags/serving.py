"""The flags by which a checkpoint takes the place of an endpoint."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.settings.environment import resolve, values_of
from redraft.wiring.own_server import OwnServeSettings
from redraft.wiring.teachers import Teacher
from redraft_core.base.errors import UsageError
from redraft_core.models.settings import NO_ENDPOINT, ModelSettings
from redraft_core.settings.base import Settings

Checkpoint = Annotated[
    str | None,
    Parameter(
        help="A checkpoint, GGUF file or Hugging Face model, in place of an endpoint. It is "
        "served while it is needed."
    ),
]
ServeFlags = Annotated[OwnServeSettings | None, Parameter(group="With a checkpoint")]


class _Serving(Settings):
    """Under the name that a recipe gives it, as several of its keys are also a run's."""

    serve: OwnServeSettings = OwnServeSettings()


def serving_from(flags: OwnServeSettings | None) -> OwnServeSettings:
    return resolve(_Serving, {"serve": values_of(flags)}).serve


def teacher_from(checkpoint: str | None, flags: ServeFlags, given: Mapping[str, Any]) -> Teacher:
    """`given` holds the other flags, which name the endpoint if there is no checkpoint."""
    refuse_an_endpoint_too(bool(checkpoint), given)
    return Teacher(checkpoint=checkpoint, serve=serving_from(flags)) if checkpoint else Teacher()


def refuse_an_endpoint_too(is_served: bool, given: Mapping[str, Any]) -> None:
    if is_served and (keys := given.keys() & NO_ENDPOINT.keys()):
        raise UsageError(
            f"--{min(keys).replace('_', '-')} is for an endpoint that already runs, and "
            "--checkpoint starts its own. Give one of them."
        )


def refuse_unused(flags: ServeFlags, is_served: bool, runs: Iterable[ModelSettings] = ()) -> None:
    if flags and not (is_served or any(r.checkpoint for run in runs for r in run.roles.values())):
        raise UsageError("The --serve flags go with --checkpoint.")
