"""`solve --apply`: the only code that writes to the user's folder."""

import filecmp
import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from redraft.solve.problem import TASK
from redraft_core.base.files import write_whole
from redraft_tasks.families.repository.files.copies import is_folder, list_folder
from redraft_tasks.families.repository.files.git import Git, GitError
from redraft_tasks.families.repository.files.kinds import some_of
from redraft_tasks.families.repository.stored import FILES, read_task

APPLIED = "applied.patch"


def apply_command(folder: str, patch: Path, *options: str) -> str:
    """It names the folder, since elsewhere in a repository git would skip the files in silence."""
    return shlex.join(["git", "-C", folder, "apply", *options, str(patch.absolute())])


def changed_files(run: Path, patched: Iterable[str] = ()) -> set[str]:
    """Since the run began. Outputs do not count, such as a file that this command prints to."""
    spec, snapshot, start = read_task(run / TASK)
    original, outputs = run / TASK / FILES, {*snapshot.ignored, *start.written}
    names = {
        name
        for name, facts in list_folder(original).items()
        if not is_folder(facts) and facts.st_size and not name.endswith((".log", "nohup.out"))
    }
    names = (names - outputs).union(patched)
    return {name for name in names if not _is_same(original / name, Path(spec.folder, name))}


def apply_to_folder(run: Path, patch: str) -> str | None:
    """Returns why it was not applied."""
    git, (spec, snapshot, _) = Git(), read_task(run / TASK)
    home, earlier = Path(spec.folder), run / APPLIED
    changed = changed_files(run, patched := git.changes(patch, snapshot.prefix))
    try:
        if not changed:
            git.apply(patch, home, snapshot.prefix)
            write_whole(earlier, patch.encode())
            return None
        if changed == set(patched):  # It may have been applied already.
            git.apply(patch, home, snapshot.prefix, "--reverse", "--check")
            return None
    except GitError as error:
        if not changed:
            return f"The patch was not applied. git says: {error}"
    reverse = apply_command(spec.folder, earlier, "-R")
    undo = f" If that is the earlier patch, undo it with `{reverse}`."
    said = f"{some_of(changed)} changed since the run began, so the patch was not applied."
    return said + (undo if earlier.exists() else "")


def _is_same(old: Path, new: Path) -> bool:
    if old.is_symlink() and new.is_symlink():
        return os.path.realpath(new.parent / old.readlink()) == os.path.realpath(new)
    if old.is_file() and new.is_file():
        filecmp.clear_cache()
        return filecmp.cmp(old, new, shallow=False)
    return not (os.path.lexists(old) or os.path.lexists(new))
