"""Drafts of task folders that someone has written."""

from functools import partial
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import SPEC
from redraft_synth.admission.drafts import Draft, Files, plain_files
from redraft_tasks.admission import reject_if_malformed
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.folders.links import refuse_links_out
from redraft_tasks.registry import family_of


def folder_drafts(path: Path) -> list[Draft]:
    if not (folders := sorted(task_folders(path))):
        raise UsageError(f"{path} holds no task: no {SPEC} is in it or one level below.")
    return [Draft(each.resolve().name, partial(_own_files, each)) for each in folders]


def _own_files(folder: Path) -> Files:
    """Copying follows links, so they are first checked as a run would check them."""
    with reject_if_malformed():
        refuse_links_out(folder)
    files = plain_files(folder)
    if family := family_of(folder):
        family.admission.check_files(folder, files.values())
    return files
