"""Makes a task of a folder: copies it, sees what the commands use, and measures the start."""

import shutil
from pathlib import Path
from statistics import median

from redraft_core.base.console import counted, notify, progress
from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.files import filling
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.contents import Contents
from redraft_tasks.families.repository.files.git import Git
from redraft_tasks.families.repository.files.holdout import held_out_of
from redraft_tasks.families.repository.files.kinds import some_of
from redraft_tasks.families.repository.files.protection import inputs_of
from redraft_tasks.families.repository.files.snapshot import hold_out, take_snapshot
from redraft_tasks.families.repository.measuring import Measurement, Measurer, open_measurer
from redraft_tasks.families.repository.stored import FILES, Snapshot, Spec, Start, write_task
from redraft_tasks.workspace.settings import CodingSettings

START_RUNS, MOST_HELD_OUT = 5, 500
_ADVICE = (
    "It ran in a sandbox, on a copy of the folder without .git. If it needs files from elsewhere, "
    "add --read-only PATH. If it lacks other resources, see --network, --memory-gib, --cpus and "
    "--gpu-ids."
)


async def make_task(spec: Spec, folder: Path, settings: CodingSettings) -> None:
    with filling(folder) as partial:
        snapshot, first, held = await _try_out(spec, partial, settings)
        async with open_measurer(partial, spec, snapshot, settings) as measurer:
            _describe(measurer, first)
            runs = [first]
            with progress("the start, measured", START_RUNS, 1) as advance:
                while len(runs) < START_RUNS:
                    runs.append(await measurer.measure("", None))
                    _refuse_failure(runs[-1], "--run", snapshot)
                    advance(f"{spec.metric} {runs[-1].values[-1]:.6g}")
        start = Start(
            values=[each.values[-1] for each in runs],
            seconds=median(each.seconds for each in runs),
            prints_once=all(len(each.values) == 1 for each in runs),
            written=sorted({name for each in (*runs, held) if each for name in each.written}),
            holdout=held.values[-1] if held else None,
            holdout_seconds=held.seconds if held else 0,
        )
        write_task(partial, spec, snapshot, start)


async def _try_out(
    spec: Spec, folder: Path, settings: CodingSettings, outputs: frozenset[str] = frozenset()
) -> tuple[Snapshot, Measurement, Measurement | None]:
    """Runs each command once. `outputs` seemed to be data, until a command wrote to them."""
    contents = Contents(spec, Git(), folder.parents[1], outputs)
    _refuse_unfit(contents, settings)
    snapshot = take_snapshot(spec, contents, folder / FILES)
    notify("Trying the command on the files as they are.")
    async with open_measurer(folder, spec, snapshot, settings) as measurer:
        shown = [*contents.read_only, *contents.inside_read_only] if spec.holdout else []
        data = [name for name in shown if not kinds.is_installed(contents.home / name)]
        first = await measurer.measure("", None, watched=data)
        is_due = spec.holdout and not first.error
        held = await measurer.measure("", None, True, watched=data) if is_due else None
    if (last := held or first).error and (more := _written_to(last.log, snapshot, spec) - outputs):
        notify(f"The command writes to {some_of(more)}, so each run gets its own.")
        shutil.rmtree(folder / FILES)
        return await _try_out(spec, folder, settings, outputs | more)
    _refuse_failure(last, "--holdout" if held else "--run", snapshot)
    inputs = inputs_of(snapshot.measure, first.opened & measurer.files, contents.home)
    snapshot.measure += sorted(inputs)
    if held:
        files = [*measurer.files, *(name for name in data if (contents.home / name).is_file())]
        names = held_out_of(spec, files, snapshot.measure, first.opened, held.opened)
        if len(names) > MOST_HELD_OUT:
            raise UsageError(
                f"Over {MOST_HELD_OUT} files that only --holdout uses lie among others, such as "
                f"{names[0]}. Move them to a folder of their own."
            )
        hold_out(names, snapshot, folder / FILES)
    return snapshot, first, held


def _written_to(log: str, snapshot: Snapshot, spec: Spec) -> set[str]:
    refusals = [line for line in log.splitlines() if "read-only file system" in line.lower()]
    guessed = set(snapshot.read_only) - {*spec.read_only}
    names = (name for name in guessed if not kinds.is_installed(Path(spec.folder, name)))
    return {name for name in names if any(Path(name).name in line for line in refusals)}


def _refuse_unfit(contents: Contents, settings: CodingSettings) -> None:
    if sum(contents.copied.values()) > settings.disk_gib * 2**30 / 2:
        raise UsageError(
            f"The files of {contents.home} would fill over half of the workspace. List its data "
            "in .gitignore, or raise --disk-gib."
        )
    if settings.backend == "none" and contents.read_only:
        raise UsageError(
            f"--backend none cannot keep {some_of(contents.read_only)} read-only. Use a sandbox, "
            "or --leave-out."
        )


def _refuse_failure(measured: Measurement, flag: str, snapshot: Snapshot) -> None:
    if measured.error:
        advice = [_ADVICE, *_treatment(snapshot)] if measured.error == "failed" else []
        said = f"On the files as they are, the command of {flag} {measured.error}. Its output:"
        raise UsageError("\n".join([said, measured.log, *advice]))


def _describe(measurer: Measurer, first: Measurement) -> None:
    """Raises UsageError if nothing may change."""
    spec, snapshot, protection = measurer.spec, measurer.snapshot, measurer.protection
    editable = set(filter(protection.may_change, measurer.files))
    measure = list(filter(protection.is_measure, first.opened & measurer.files - editable))
    if idle := [glob for glob in spec.edit if not any(kinds.matches(n, [glob]) for n in editable)]:
        said = f"--edit {idle[0]} matches no file that may change."
        if not editable:
            raise UsageError(f"{said} {suggest(idle[0], measurer.files)}")
        notify(f"Warning: {said}")
    if not spec.edit and all(map(kinds.is_documentation, editable)):
        raise UsageError(
            f"{spec.folder} has no code that may change, since all counts as the measure: "
            f"{some_of(measure or measurer.files)}. Name the files to improve with --edit."
        )
    if not editable & first.opened:
        notify(
            "Warning: the command opens no file that may change. If your code is compiled, let the "
            "command build it. If it is installed, use `pip install -e`. If it counts as the "
            "measure, name it with --edit."
        )
    notify(f"The agent may change {counted(len(editable), 'file')}: {some_of(editable)}.")
    if own := editable.intersection(snapshot.measure):
        notify(f"That includes {some_of(own)} of the measure, so check that the patch is fair.")
    for line in [f"The measure: {some_of(measure)}."] * bool(measure) + _treatment(snapshot):
        notify(line)
    if spec.holdout and not snapshot.held_out:
        notify(
            "Warning: --holdout uses no file of its own, so the agent can read all that it does."
        )


def _treatment(snapshot: Snapshot) -> list[str]:
    names_by_label = {
        "Environment": snapshot.environments,
        "Read-only": snapshot.read_only,
        "Only for --holdout": snapshot.held_out,
        "Ignored, but shown": snapshot.ignored,
        "Left out": [name for name in snapshot.left_out if name != ".git"],
        "Emptied, for the command to fill": snapshot.emptied,
    }
    return [f"{label}: {some_of(names)}." for label, names in names_by_label.items() if names]
