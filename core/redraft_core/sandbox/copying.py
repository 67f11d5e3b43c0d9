"""Copies a folder that model-written code has filled."""

import subprocess
from pathlib import Path

from redraft_core.base.errors import Failure
from redraft_core.base.files import filling


def copy_folder(source: Path, target: Path) -> None:
    """Whole or not at all, while no command runs in `source`.

    Unlike `shutil`, `cp` keeps owners, pipes and holes, and shares blocks where the disk can.
    Neither command follows a link.
    """
    with filling(target) as partial:
        for command in (
            ["chmod", "-R", "u+rX", str(source.absolute())],
            ["cp", "-aT", "--reflink=auto", str(source.absolute()), str(partial.absolute())],
        ):
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise Failure("sandbox", f"{source} could not be copied: {done.stderr[-300:]}")
