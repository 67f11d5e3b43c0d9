"""Flags that several commands take."""

from typing import Annotated

from cyclopts import Parameter

from redraft_core.sandbox.settings import Backend

BackendFlag = Annotated[
    Backend | None,
    Parameter(help="The sandbox. `none` runs model-written code unconfined, with your rights."),
]
Image = Annotated[str | None, Parameter(help="The image for Docker or Apptainer.")]

Preset = Annotated[str, Parameter(help="A preset's name from `redraft list`, or a YAML file.")]
BaseModel = Annotated[str | None, Parameter(help="A Hugging Face model or a folder.")]
MaxLength = Annotated[int | None, Parameter(help="The longest sequence, in tokens.")]
Gpus = Annotated[
    int | None, Parameter(help="GPUs on each node, or else CPU ranks. Default: all GPUs.")
]
Nodes = Annotated[int, Parameter(help="Machines, on each of which you run this command.")]
NodeRank = Annotated[int, Parameter(help="This machine's number, from 0.")]
MainAddress = Annotated[
    str | None, Parameter(help="HOST:PORT at which the other nodes reach node 0.")
]
