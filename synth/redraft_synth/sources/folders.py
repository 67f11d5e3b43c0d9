"""Drafts of task folders that someone has written."""

from functools import partial
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import SPEC
from redraft_synth.admission.drafts import Draft, Files, plain_files
from redraft_tasks.admission import TaskRejected, unfit_if_malformed
from redraft_tasks.families.scripted.folder import DATA
from redraft_tasks.family import SCRIPTED
from redraft_tasks.folders.links import refuse_links_out
from redraft_tasks.folders.resources import kind_of
from redraft_tasks.tracks import task_folders


def folder_drafts(path: Path) -> list[Draft]:
    """Tasks that someone has written by hand."""
    if not (folders := sorted(task_folders(path))):
        raise UsageError(f"{path} holds no task: no {SPEC} is in it or one level below.")
    return [Draft(each.resolve().name, partial(_own_files, each)) for each in folders]


def _own_files(folder: Path) -> Files:
    """A copy holds what a link led to, so links are held to the rules of a run beforehand."""
    with unfit_if_malformed():
        refuse_links_out(folder, kind_of)
    files, data = plain_files(folder), folder / DATA
    for name, path in files.items() if kind_of(folder) == SCRIPTED else ():
        if path.is_relative_to(data) and not path.resolve().is_relative_to(data.resolve()):
            raise TaskRejected("malformed", f"{name} leads out of {DATA}/. Replace it with a copy.")
    return files
