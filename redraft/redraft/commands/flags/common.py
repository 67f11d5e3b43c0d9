"""Flags that several commands take."""

from typing import Annotated, Any

from cyclopts import Parameter

from redraft_core.sandbox.settings import Backend

AsFlags = Parameter(name="*")
"""Makes a flag of each of a class's fields."""
Assignments = Annotated[
    tuple[str, ...],
    Parameter(name="--set", help="KEY=VALUE, to override one setting.", show_default=False),
]
BackendFlag = Annotated[
    Backend | None,
    Parameter(help="The sandbox. `none` runs model-written code unconfined, with your rights."),
]
Image = Annotated[str | None, Parameter(help="The image for Docker or Apptainer.")]

Preset = Annotated[str, Parameter(help="A preset's name from `redraft list`, or a YAML file.")]
BaseModel = Annotated[str | None, Parameter(help="A Hugging Face model or a folder.")]
MaxLength = Annotated[int | None, Parameter(help="The longest sequence, in tokens.")]


def only_given(**flags: object) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value}
