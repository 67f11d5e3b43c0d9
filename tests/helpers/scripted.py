"""The example of a scripted task, to be changed by a test."""

import shutil
from pathlib import Path

from support import ROOT, write_files

EXAMPLE = ROOT / "examples" / "scripted"


def example(name):
    return (EXAMPLE / name).read_text()


def write_scripted(folder, files=None):
    return write_files(shutil.copytree(EXAMPLE, Path(folder)), files or {})
