"""The example of a scripted task, to be changed by a test."""

import shutil
from pathlib import Path

from support import write_files

EXAMPLE = Path(__file__).parents[1] / "examples" / "scripted"


def example(name):
    return (EXAMPLE / name).read_text()


def write_scripted(folder, files=None):
    return write_files(shutil.copytree(EXAMPLE, Path(folder)), files or {})
