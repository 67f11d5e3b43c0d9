"""Turns a track's name, or a folder, into tasks, and keeps what they need open."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from redraft_core.base.concurrency import for_each
from redraft_core.base.console import notify, progress
from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.files import SPEC
from redraft_core.loop.task import Task
from redraft_core.store.run import MANIFEST, TaskEntry, read_manifest
from redraft_core.store.task_file import TaskFile
from redraft_graders.cpp.problem import CONFIG, Problem, natural_order
from redraft_tasks.families.competitions.lite import LITE
from redraft_tasks.families.harness.catalogue import HARNESSES
from redraft_tasks.families.problems import frontier
from redraft_tasks.families.research import sets
from redraft_tasks.families.research.questions import Question
from redraft_tasks.families.tools.conditions import in_split, prepared
from redraft_tasks.family import COMPETITION, PROBLEM, Kind
from redraft_tasks.folders.admitted import ADMISSION
from redraft_tasks.folders.resources import TaskResources, kind_of
from redraft_tasks.settings import RunSettings

# As in the opener, each family is imported when it is first used.
FRONTIER_CS, MLE_LITE = "frontier-cs", "mle-lite"
TRACKS = {
    FRONTIER_CS: "Open-ended C++ problems, scored by their own checkers.",
    MLE_LITE: "The 22 Kaggle competitions of MLE-bench Lite, scored by medals.",
    **{name: benchmark.about for name, benchmark in sets.BENCHMARKS.items()},
    **{name: benchmark.about for name, benchmark in HARNESSES.items()},
    sets.QUESTIONS: "Your own questions, from the CSV or JSONL file in --data-path.",
}


@dataclass(frozen=True)
class Track:
    """The tasks that the settings choose: as folders, or as questions. A harness has its own."""

    name: str
    kind: Kind
    folders: Sequence[Path] = ()
    questions: Sequence[Question] = field(default=(), repr=False)
    revision: str | None = None

    def sources(self) -> list[str]:
        from redraft_tasks.families.ml.folder import TaskFolder
        from redraft_tasks.families.scripted.folder import ScriptedFolder
        from redraft_tasks.families.tools.folder import ToolSpec

        if self.kind == "tools":
            return [ToolSpec.read(folder / SPEC).held_out_as for folder in self.folders]
        readers: dict[Kind, Callable[[Path], TaskFile]] = {
            "table": lambda folder: TaskFolder(folder).spec,
            "problem": lambda folder: Problem(folder).spec,
            "scripted": lambda folder: ScriptedFolder(folder).spec,
        }
        read = readers.get(self.kind)
        return [read(folder).source if read else folder.name for folder in self.folders]


def benchmark_of(task: TaskEntry) -> str | None:
    """Also where the run named a checkout's folder, and not the track."""
    if task.family == COMPETITION:
        return MLE_LITE
    if task.family == PROBLEM and task.revision:
        return FRONTIER_CS
    return task.track if task.track in (FRONTIER_CS, *sets.BENCHMARKS) else None


def by_kind(name: str | Path) -> list[str | Path]:
    """A folder with tasks of several kinds is a track for each, named FOLDER:KIND."""
    is_track = isinstance(name, str) and name in TRACKS
    kinds = [] if is_track else sorted({str(kind_of(each)) for each in task_folders(Path(name))})
    return [f"{name}:{kind}" for kind in kinds] if len(kinds) > 1 else [name]


def task_folders(path: Path) -> list[Path]:
    return [path] if kind_of(path) else list(filter(kind_of, path.glob("[!.]*")))


def kind_of_track(name: str) -> Kind:
    """A named track's is known without its data."""
    kinds: dict[str, Kind] = {FRONTIER_CS: "problem", MLE_LITE: "competition"}
    kinds |= dict.fromkeys(HARNESSES, "harness")
    return kinds.get(name, "research") if name in TRACKS else find_track(name, RunSettings()).kind


def find_track(name: str | Path, settings: RunSettings, runs: Path | None = None) -> Track:
    """A track by its name, or the task in a folder, or the tasks in its subfolders.

    `runs` is where its runs go. Those that have begun there stay on their own data.
    """
    data = settings.data_path or settings.data_root / name
    if name == FRONTIER_CS and runs and not settings.data_path:
        data = frontier.checkout_for(data, _revision_begun_on(runs))
    if isinstance(name, str) and name in HARNESSES:
        from redraft_tasks.families.harness.task import chosen_categories

        chosen_categories(name, settings)
        return Track(name, "harness")
    if name == MLE_LITE:
        return Track(MLE_LITE, "competition", [data / n for n in settings.choose(MLE_LITE, LITE)])
    if isinstance(name, str) and name in TRACKS and name != FRONTIER_CS:
        return _research_track(name, data, settings)
    path = frontier.problems_in(data) if name == FRONTIER_CS else Path(name)
    head, _, only = str(name).rpartition(":")
    path, only = (Path(head), only) if only in get_args(Kind) and not path.exists() else (path, "")
    if not path.is_dir():
        raise UsageError(
            f"There is no folder {name}, and no such track. {suggest(str(name), TRACKS)}"
        )
    inner = [folder for folder in task_folders(path) if only in ("", kind_of(folder))]
    kinds = {kind for folder in inner if (kind := kind_of(folder))}
    if not kinds or (name == FRONTIER_CS and kinds != {"problem"}):
        if only:
            raise UsageError(f"{path} holds no task of the kind '{only}'.")
        marks = (mark for file in (SPEC, CONFIG) for mark in path.glob(f"*/*/{file}"))
        deeper = sorted({mark.parents[1] for mark in marks})
        raise UsageError(
            f"{path} holds no task: no {SPEC} or {CONFIG} is in it or one level below."
            + (f" Did you mean {deeper[0]}?" if deeper else "")
        )
    if len(kinds) > 1:
        raise UsageError(f"{path} holds tasks of several kinds. Name one, as {path}:{min(kinds)}.")
    track = FRONTIER_CS if name == FRONTIER_CS else f"{path.resolve().name}{only and '-'}{only}"
    by_name = {folder.name: folder for folder in ([path.resolve()] if inner == [path] else inner)}
    if kinds == {"tools"} and inner != [path] and not settings.tasks:
        by_name = in_split(by_name, settings.split, path)
    chosen = settings.choose(track, sorted(by_name, key=natural_order))
    return Track(track, kinds.pop(), [by_name[each] for each in chosen])


def _revision_begun_on(runs: Path) -> str | None:
    levels = "", f"{FRONTIER_CS}/", "[!.]*/", f"[!.]*/{FRONTIER_CS}/"  # By model, then by track.
    files = (file for level in levels for file in sorted(runs.glob(level + MANIFEST)))
    tasks = (task for file in files for task in read_manifest(file.parent).tasks)
    return next((task.revision for task in tasks if task.track == FRONTIER_CS), None)


def _research_track(name: str, data: Path, settings: RunSettings) -> Track:
    if name == sets.QUESTIONS and not settings.data_path:
        raise UsageError("Name the file of questions with --data-path.")
    questions, revision = sets.load(name, data)
    by_id = {question.id: question for question in questions}
    chosen = [by_id[each] for each in settings.choose(name, list(by_id))]
    return Track(name, "research", (), chosen, revision)


@asynccontextmanager
async def open_track(
    track: Track, settings: RunSettings, only_grades: bool = False
) -> AsyncIterator[Sequence[Task]]:
    """Whatever would stop one of its tasks stops this."""
    if track.kind != "tools" and (settings.skill_library or settings.noise or settings.user_noise):
        raise UsageError(
            f"Noise and skill libraries are for tool tasks, and {track.name} holds another kind."
        )
    if track.kind == "harness":
        from redraft_tasks.families.harness.task import open_harness

        async with open_harness(track.name, settings) as tasks:
            yield tasks
        return
    if track.kind == "research":
        from redraft_tasks.families.research.task import ResearchTask, open_resources

        async with open_resources(track.name, track.revision, settings, only_grades) as desk:
            yield [ResearchTask(question, desk) for question in track.questions]
        return
    if track.kind == "table" and (settings.network or settings.gpu_ids):
        raise UsageError("ML tasks on tables run without a network or GPUs. Drop that setting.")
    async with TaskResources(settings, is_benchmark=track.name == FRONTIER_CS) as opener:
        if track.kind == "competition":
            yield await _competitions(track.folders, opener)
        elif track.kind == "tools":
            yield await prepared(await _open_all(track.folders, opener), settings, opener)
        else:
            yield await _open_all(track.folders, opener)


async def _open_all(folders: Sequence[Path], opener: TaskResources) -> list[Task]:
    tasks: dict[Path, Task] = {}

    async def open_one(folder: Path) -> None:
        tasks[folder] = await opener.task(folder)
        advance()

    with progress("tasks opened", len(folders)) as advance:
        await for_each(folders, open_one, len(os.sched_getaffinity(0)))
    if doubtful := [
        f for f in folders if (f / ADMISSION).exists() and not tasks[f].info.calibration
    ]:
        notify(
            f"Warning: admission rejected {len(doubtful)} of the tasks, or their files changed. "
            f"One is {doubtful[0]}."
        )
    return [tasks[folder] for folder in folders]


async def _competitions(folders: Sequence[Path], opener: TaskResources) -> list[Task]:
    from redraft_graders.mle.official import Mlebench
    from redraft_tasks.families.competitions.task import CompetitionTask

    bench = opener.bench
    if bench.settings.actions != "tools":
        raise UsageError("MLE-bench needs a shell, and so --actions tools.")
    official = Mlebench(folders[0].parent)
    found = await official.prepared([folder.name for folder in folders])
    for competition in found:
        await bench.check_can_read(Path(competition.public))
    return [CompetitionTask(competition, official, bench) for competition in found]
