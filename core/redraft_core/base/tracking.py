"""Weights & Biases, for those who ask for it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import checksum


def _project_name(name: str) -> str:
    if not re.fullmatch(r"[^/\\#?%:]{1,128}", name):
        raise ValueError(
            "takes the project's name alone, without / \\ # ? % or :. Name a team in WANDB_ENTITY."
        )
    return name


Project = Annotated[str, AfterValidator(_project_name)]


def require_wandb() -> None:
    require_extra("train", "Logs in Weights & Biases", "wandb")


@contextmanager
def wandb_run(
    project: str, name: str, identity: object, config: Mapping[str, Any], folder: Path, axis: str
) -> Iterator[Any]:
    """The same `identity` resumes the same run, so a value on `axis` may be logged twice."""
    import wandb

    try:
        run = wandb.init(
            project=project,
            id=checksum(identity),
            name=name,
            resume="allow",
            dir=folder.resolve(),  # wandb's process may be a parent's, started in another folder.
            config=dict(config),
            settings=wandb.Settings(console="off", disable_git=True, quiet=True),
        )
    except wandb.Error as error:
        raise UsageError(
            f"Weights & Biases refuses: {error} Run `wandb login`, set WANDB_MODE=offline, "
            "or name no wandb project."
        ) from None
    with run:
        run.define_metric("*", step_metric=axis)
        yield run
