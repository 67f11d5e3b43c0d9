"""Whether a stored run may go on under new settings, and what it then records of the change."""

import importlib.metadata
from collections.abc import Set
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.base.console import counted
from redraft_core.base.files import differences, refuse_changes
from redraft_core.base.provenance import describe_machine, own_commit
from redraft_core.models.identity import Facts
from redraft_core.models.origin import Origin, origin_conflicts
from redraft_core.runner.settings import BatchSettings
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait, defining_values, fields_with
from redraft_core.store.run import (
    MANIFEST,
    Change,
    Manifest,
    TaskEntry,
    now,
    prompted_otherwise,
    read_manifest,
    refuse_imported,
)


def plan_manifest(
    folder: Path,
    given: BatchSettings,
    tasks: list[TaskEntry],
    origin: Origin | None,
    unread: Set[str],
    derived: bool,
) -> Manifest:
    """The manifest of a new run, or of the run in `folder` carried on under the given settings."""
    settings = given.model_dump(mode="json")
    new = Manifest(
        started=now(),
        location=None,
        version=importlib.metadata.version("redraft"),
        commit=own_commit(),
        machine=describe_machine(),
        origin=origin or Origin(),
        settings=settings,
        earlier_budgets=[],
        changes=[],
        tasks=tasks,
    )
    if not (folder / MANIFEST).exists():
        return new
    run = read_manifest(folder)
    refuse_imported(folder, run)
    new.origin = origin or run.origin
    run.served = served_in_use(run, unread)
    if derived:
        wanted = {(task.track, task.id) for task in tasks}
        run.tasks = [task for task in run.tasks if (task.track, task.id) in wanted]
    conflicts = _conflicts(type(given), unread, run, new) + origin_conflicts(run.origin, new.origin)
    refuse_changes(folder, conflicts, note=_note_on_prompts(run, new))
    if new.budget > run.budget and not settings["independent_budgets"]:
        run.earlier_budgets.append(run.budget)
    sources = {(task.track, task.id): task.source for task in tasks}
    moved = [task.id for task in run.tasks if task.source != sources[task.track, task.id]]
    changed = differences(_changeable(run), _changeable(new))
    if moved:
        count = counted(len(moved), "task")
        changed.insert(0, f"the source of {count} changed, such as {moved[0]}")
    if changed:
        run.changes.append(Change(now(), changed))
    run.settings, run.tasks, run.version, run.commit = settings, tasks, new.version, new.commit
    run.origin, run.format = new.origin, new.format
    return run


def served_in_use(run: Manifest, unread: Set[str]) -> dict[str, Facts]:
    """What the run has recorded of the servers of those roles that its tasks ask."""
    return {role: facts for role, facts in run.served.items() if f"roles.{role}" not in unread}


def record_machine(run: Manifest, machine: dict[str, Any], is_new: bool) -> None:
    if not is_new and (changed := differences({"machine": run.machine}, {"machine": machine})):
        run.changes.append(Change(now(), changed))
    run.machine = machine


def _changeable(run: Manifest) -> dict[str, Any]:
    code = {"version": run.version, "commit": run.commit}
    serving = structs.asdict(run.origin.serving) if run.origin.serving else {}
    facts = {"tasks": len(run.tasks), "serve": serving}
    return run.settings | facts | code


def _note_on_prompts(old: Manifest, new: Manifest) -> str:
    is_of_first_release = "wording" not in old.settings
    if not (is_of_first_release and prompted_otherwise(old, new)):
        return ""
    return (
        "Redraft has corrected its prompts since this run, and CHANGELOG.md says what to do. For "
        "tables, --wording short (in a recipe, rollouts.wording and eval.wording) keeps the "
        "earlier prompts and resumes."
    )


def _conflicts(kind: type[Settings], unread: Set[str], old: Manifest, new: Manifest) -> list[str]:
    free = fields_with(kind, Trait.MAY_CHANGE) | unread
    added = kind.model_construct().model_dump(mode="json", include=fields_with(kind, Trait.ADDED))
    found = differences(*(added | defining_values(kind, run.settings, free) for run in (old, new)))
    if new.budget < old.budget:
        found.append(f"rounds was {old.budget} and can only grow (reports show smaller budgets)")
    elif old.settings["independent_budgets"] and not {*old.own_budgets} <= {*new.own_budgets}:
        found.append(
            f"rounds was {list(old.own_budgets)}, and independent budgets can only be added"
        )
    if new.settings["seeds"] < old.settings["seeds"]:
        found.append(f"seeds was {old.settings['seeds']} and can only grow")
    current = {(task.track, task.id): task for task in new.tasks}
    for task in old.tasks:
        match, name = current.get((task.track, task.id)), f"task {task.track}/{task.id}"
        if match is None:
            found.append(f"{name} is no longer included")
        elif match.checksum != task.checksum:
            found.append(f"the data of {name} changed")
        elif match.image != task.image:
            found.append(f"the image of {name} was {task.image}, now {match.image}")
        elif match.prompts != task.prompts:
            found.append(f"the prompts, tools or corpus of {name} changed")
    return found
