"""Turns drafts into a folder of admitted tasks, with the rejected ones set aside."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from redraft_core.base.concurrency import for_each
from redraft_core.base.console import counted, notify_once, progress
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC, claim, refuse_changes, write_json
from redraft_core.settings.yaml_files import read_yaml
from redraft_synth.admission.checks import admit, folder_checksum, stored_decision
from redraft_synth.admission.drafts import Draft, write_files
from redraft_synth.admission.settings import AdmissionSettings
from redraft_tasks.admission import TaskRejected
from redraft_tasks.folders.admitted import ADMISSION, Admission, read_admission
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.folders.resources import TaskResources

REJECTED = "rejected"
REJECTIONS_SHOWN = 10
_PARTIAL = ".partial"


async def make_tasks(
    drafts: Iterable[Draft], resources: TaskResources, settings: AdmissionSettings, folder: Path
) -> dict[str, Admission]:
    """Decide on each draft that `folder` has no decision on. An admitted task is never changed.

    A draft whose download fails gets no decision, so that the same command tries it again.
    """
    decided: dict[str, Admission] = {}
    scratch = folder / _PARTIAL
    names = {a.task: task.name for task in task_folders(folder) if (a := read_admission(task))}
    begun: set[str] = set()

    async def decide(draft: Draft) -> None:
        if draft.name in ("", REJECTED) or draft.name.startswith(".") or "/" in draft.name:
            raise UsageError(
                f"No task can be named {draft.name!r}: a name may not be empty, be `{REJECTED}`, "
                "begin with a dot or hold a slash. Rename it."
            )
        if draft.name in begun:
            raise UsageError(f"Two tasks are named {draft.name}. Rename one.")
        begun.add(draft.name)
        try:
            decided[draft.name] = await _place(draft, resources, settings, folder, names)
        except Failure as failure:
            if failure.party != "download":
                raise
            notify_once(f"Warning: {failure}")
        advance()

    total = None if isinstance(drafts, Iterator) else len(drafts := list(drafts))
    with claim(folder), progress("tasks", total) as advance:
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            await for_each(drafts, decide, len(os.sched_getaffinity(0)) + 1)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return dict(sorted(decided.items()))


async def _place(
    draft: Draft,
    resources: TaskResources,
    settings: AdmissionSettings,
    folder: Path,
    names: dict[str, str],
) -> Admission:
    """`names` has the admitted tasks' names, by checksum."""
    work = folder / _PARTIAL / draft.name
    kept, rejected = folder / draft.name, folder / REJECTED / draft.name
    admission = None
    try:
        write_files(work, draft.files())
    except TaskRejected as rejection:
        admission = Admission(reason=rejection.reason, detail=str(rejection))
        write_json(work / ADMISSION, admission)
    digest = folder_checksum(work)
    if kept.exists() and folder_checksum(kept) != digest:
        raise UsageError(
            f"{kept} already holds other files than this command makes: it was edited, or made "
            "with another seed, source or release (see CHANGELOG.md). Use another --save-path, or "
            "for a table another --name, or remove that task."
        )
    for place in (kept, rejected):
        if earlier := stored_decision(place, digest, settings):
            shutil.rmtree(work)
            return earlier
    if kept.exists():
        refuse_changes(folder, [f"{draft.name} was not admitted under these thresholds"])
    admission = admission or stored_decision(work, digest, settings)
    admission = admission or await admit(work, resources, settings)
    if not admission.reason:
        original = names.setdefault(admission.task, draft.name)
        if original != draft.name:
            admission.reason, admission.detail = "duplicate", f"It is the same task as {original}."
            admission.calibration = None
            write_json(work / ADMISSION, admission)
    shutil.rmtree(rejected, ignore_errors=True)
    place = rejected if admission.reason else kept
    place.parent.mkdir(exist_ok=True)
    work.rename(place)
    return admission


def admitted_sources(decided: Mapping[str, Admission], folder: Path) -> list[str]:
    specs = (folder / name / SPEC for name, each in decided.items() if not each.reason)
    stated = (read_yaml(p).get("source") if p.is_file() else None for p in specs)
    return sorted({str(source) for source in stated if source})


def reasons_of(decided: Mapping[str, Admission]) -> dict[str, int]:
    return dict(Counter(each.reason for each in decided.values() if each.reason).most_common())


def describe_decisions(decided: Mapping[str, Admission], folder: Path) -> str:
    rejected = {name: each for name, each in decided.items() if each.reason}
    admitted = len(decided) - len(rejected)
    others = len(task_folders(folder)) - admitted
    lines = [f"Admitted to {folder}: {admitted}" + (f", beside {others} there." if others else ".")]
    if (sources := len(admitted_sources(decided, folder))) > 1:
        lines.append(f"They come from {counted(sources, 'distinct source')}.")
    if reasons := reasons_of(decided):
        listed = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        lines.append(f"Rejected, in {folder / REJECTED}: {listed}.")
    shown = list(rejected.items())[:REJECTIONS_SHOWN]
    return "\n".join([*lines, *(f"  {name} ({a.reason}): {a.detail}" for name, a in shown)])
