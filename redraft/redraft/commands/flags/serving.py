"""The flags by which a checkpoint takes the place of an endpoint."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.settings.environment import resolve, values_of
from redraft.wiring.own_server import SHARED_BY_ROLES, OwnServeSettings, serving_for
from redraft.wiring.teachers import Teacher
from redraft_core.base.errors import UsageError
from redraft_core.models.settings import NO_ENDPOINT, ModelSettings, Servable
from redraft_core.settings.base import Settings

Checkpoint = Annotated[
    str | None,
    Parameter(
        help="A checkpoint folder, GGUF file or Hugging Face model for Redraft to serve, in "
        "place of an endpoint."
    ),
]
ServeFlags = OwnServeSettings | None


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


def check_serve_flags(
    flags: ServeFlags, is_served: bool, runs: Iterable[ModelSettings] = (), **others: Servable
) -> None:
    """Refuses server settings that would reach no server. `others` are roles outside the runs."""
    roles = {f"roles.{role}": own for run in runs for role, own in run.roles.items()} | others
    for name, own in roles.items():
        if own.serve and not own.checkpoint:
            raise UsageError(f"{name}.serve goes with {name}.checkpoint.")
        serving_for(own, None)
    if not flags or is_served:
        return
    served = [name for name, own in roles.items() if own.checkpoint]
    if not served:
        raise UsageError(
            "The --serve flags go with --checkpoint. In a file, a teacher has its own `serve`."
        )
    for key in sorted(flags.model_fields_set - SHARED_BY_ROLES):
        flag = key.replace("_", "-")
        raise UsageError(
            f"--serve.{flag} is for the server of --checkpoint. Use --{served[0]}.serve.{flag}."
        )
