"""A recipe's stages, and which of them a folder has behind it."""

from pathlib import Path
from typing import Literal, get_args

from redraft_core.config import Settings
from redraft_core.files import checksum, write_whole
from redraft_core.settings import defining

Stage = Literal[
    "checks", "tasks", "rollouts", "mining", "resft", "dataset", "training", "orpo", "evaluation"
]
STAGES: tuple[Stage, ...] = get_args(Stage)
TRAINING_STAGES = "training", "orpo"
_PARTS: dict[Stage, tuple[str, set[str]]] = {
    "tasks": ("tasks", {"train_tasks", "eval_tasks"}),
    "rollouts": ("rollouts", {"train_tasks", "rollouts", "teachers", "backend"}),
    "mining": ("skills", {"mining"}),
    "resft": ("resft", {"resft"}),
    "dataset": ("dataset", {"dataset"}),
    "training": ("checkpoint", {"train"}),
    "orpo": ("reinforced", {"orpo"}),
}
"""Each one's folder and sections. The evaluation is never behind, since it retries and reports."""


class Milestones:
    """A stage is done if it ran to its end under these settings, and its folder is still there."""

    def __init__(self, recipe: Settings, folder: Path) -> None:
        self._recipe, self._folder = recipe, folder

    def is_done(self, stage: Stage) -> bool:
        return self._path(stage).exists() and self._path(stage).read_text() == self._stamp(stage)

    def begin(self, stage: Stage) -> None:
        if not self.is_done(stage):
            self._path(stage).unlink(missing_ok=True)

    def end(self, stage: Stage) -> None:
        if stage in _PARTS and not self.is_done(stage):
            write_whole(self._path(stage), self._stamp(stage).encode())

    def _path(self, stage: Stage) -> Path:
        return self._folder / ".done" / stage

    def _stamp(self, stage: Stage) -> str:
        name, sections = _PARTS[stage]
        settings = defining(self._recipe.model_dump(mode="json", include=sections))
        return checksum([settings, (self._folder / name).exists()])
