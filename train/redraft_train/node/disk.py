"""Whether a training's folder can be written, and has the room that the plan asks for."""

import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from redraft_core.base.errors import UsageError
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import described, this_machine
from redraft_train.settings import TrainSettings


def check(settings: TrainSettings, folder: Path) -> str:
    folder = folder.resolve()
    _try_writing(folder)
    room = this_machine(0, 1, folder).disk_gib
    # The files are the same on any number of GPUs of any size.
    plan = make_plan(settings, replace(described(), disk_gib=room))
    base = plan.disk_parts_gib.get("base", 0)
    summary = (
        f"{folder} has {room:,.1f} GiB free. Saved steps and the export take "
        f"{plan.disk_gib - base:,.1f}, and the base model {base:,.1f} wherever it is kept."
    )
    if "disk" in plan.short_of:
        fewer = ", or lower keep_checkpoints" if settings.keep_checkpoints > 1 else ""
        raise UsageError(
            f"Too little room: {summary} Free some, or choose another --save-path{fewer}."
        )
    return summary


def _try_writing(folder: Path) -> None:
    """Free space does not show a read-only mount or a spent quota."""
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(2**20))
            os.fsync(file.fileno())
    except OSError as error:
        raise UsageError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --save-path."
        ) from None
