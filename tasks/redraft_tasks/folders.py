"""Finds the tasks that a path names, and keeps what they need open."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from redraft_core.errors import UsageError
from redraft_core.settings import Backend
from redraft_tasks.ml.folder import SPEC, TaskFolder
from redraft_tasks.ml.runner import Runner
from redraft_tasks.ml.task import MLTask


def find_tasks(path: Path) -> list[TaskFolder]:
    """The task in `path`, or those in its subfolders in name order."""
    if not path.is_dir():
        raise UsageError(f"There is no folder {path}. `redraft synth tasks --builtin` makes tasks.")
    if (path / SPEC).exists():
        return [TaskFolder(path)]
    inner = sorted(
        p for p in path.glob("[!.]*") if (p / SPEC).exists() or (p / "prepared").exists()
    )
    if not inner:
        deeper = sorted({spec.parents[1] for spec in path.glob(f"*/*/{SPEC}")})
        hint = f" Did you mean {deeper[0]}?" if deeper else ""
        raise UsageError(f"{path} holds no task: no {SPEC} is in it or one level below.{hint}")
    return [TaskFolder(folder) for folder in inner]


@asynccontextmanager
async def open_tracks(
    paths: Sequence[Path], backend: Backend
) -> AsyncIterator[dict[str, list[MLTask]]]:
    """Each path's tasks, under the name of its folder."""
    found = {path.resolve().name: find_tasks(path) for path in paths}
    if len(found) < len(paths):
        raise UsageError("Two of the folders have one name, which names the track. Rename one.")
    async with Runner(backend) as runner:
        yield {name: [MLTask(folder, runner) for folder in each] for name, each in found.items()}
