"""Through a link, a task from elsewhere could show any of the user's files to a model."""

import os
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_tasks.registry import family_of


def refuse_links_out(folder: Path) -> None:
    """A link may lead into the task, or into another beside it."""
    home = folder.resolve()
    waiting, seen = [home], {home}
    if (family := family_of(home)) and family.linked_folder:
        seen.add(data := home / family.linked_folder)
        if any(own.is_relative_to(_real(data)) for own in (home, Path.cwd(), Path.home())):
            raise _refusal(data)
    while waiting:
        for path in sorted(set(waiting.pop().glob("*")) - seen):
            target = _real(path) if path.is_symlink() else path
            is_near = (each.parent == home.parent and family_of(each) for each in target.parents)
            if path.is_symlink() and not any(is_near):
                raise _refusal(path)
            if target not in seen and target.is_dir():
                seen.add(target)
                waiting.append(target)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it does not raise on a loop.


def _refusal(link: Path) -> UsageError:
    return UsageError(f"{link} is a link that leads out of its task. Replace it with a copy.")
