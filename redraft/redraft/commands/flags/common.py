"""Flags that several commands take."""

from typing import Annotated, Any

from cyclopts import Parameter

from redraft_core.sandbox.settings import Backend

AsFlags = Parameter(name="*")
"""Makes a flag of each of a class's fields."""
Assignments = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set", help="Override one setting. Repeat the flag for more.", show_default=False
    ),
]
BackendFlag = Annotated[
    Backend | None,
    Parameter(
        help="The sandbox for code that a model wrote. With `none`, the code runs unconfined, "
        "with your rights. Default: `bubblewrap`."
    ),
]
Image = Annotated[
    str | None, Parameter(help="The container image, if the sandbox is Docker or Apptainer.")
]

Preset = Annotated[str, Parameter(help="A preset's name from `redraft list`, or a YAML file.")]
BaseModel = Annotated[
    str | None,
    Parameter(
        help="The model to start from: a Hugging Face model or a folder. Default: the preset's."
    ),
]
MaxLength = Annotated[
    int | None, Parameter(help="The most tokens in one sequence. Default: the preset's.")
]


def only_given(**flags: object) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value}
