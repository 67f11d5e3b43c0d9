"""`admission.json`: what running a task's own solutions showed."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from redraft_core.base.files import FORMAT, read_derived
from redraft_core.store.outcomes import Calibration

ADMISSION = "admission.json"
_REMEDY = "To admit the task again, give it to `redraft synth tasks --from-tasks`."


class Admission(Struct, kw_only=True):
    format: int = FORMAT
    reason: str | None = None
    """Why the task was rejected."""
    detail: str | None = None
    draft: str = ""
    """A checksum of all its files."""
    task: str = ""
    """The checksum by which runs know it."""
    settings: dict[str, Any] = {}
    scores: dict[str, list[tuple[float, float]]] = {}
    """The feedback and the grade of each try of each candidate."""
    calibration: Calibration | None = None


def read_admission(folder: Path) -> Admission | None:
    return read_derived(folder / ADMISSION, Admission, _REMEDY)
