"""The paths that a task's own settings may name."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from redraft_core.base.files import well_formed

LONGEST_NAME, LONGEST_PATH = 200, 1000
"""In bytes. The system's limits leave room for the folder above, and for a partial file's name."""


def inside(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    is_odd = "\0" in name or well_formed(name) != name
    if is_odd or path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("must be a relative path, without `..`.")
    if len(name.encode()) > LONGEST_PATH or any(len(p.encode()) > LONGEST_NAME for p in path.parts):
        raise ValueError(f"may have {LONGEST_PATH} bytes, and {LONGEST_NAME} in each name.")
    return str(path)


Inside = Annotated[str, AfterValidator(inside)]
