"""Which files are for the holdout command alone."""

from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.commands import named_in, with_scripts
from redraft_tasks.families.repository.stored import Spec


def held_out_of(
    spec: Spec,
    files: Collection[str],
    measure: Collection[str],
    by_run: set[str],
    by_holdout: set[str],
) -> list[str]:
    """The last two are the files that each command was seen to open.

    Other code that only the holdout command opens is a part of the user's program.
    """
    home = Path(spec.folder)
    needed = by_run | named_in(with_scripts(spec.run, home), home) | {*spec.read_only, *spec.edit}
    named = named_in(spec.holdout or "", home)

    def is_program(name: str) -> bool:
        is_a_check = name in measure or kinds.is_test(name) or kinds.sounds_held_out(name)
        return kinds.is_code(name) and not is_a_check

    def is_held(name: str) -> bool:
        is_its_own = (
            name in by_holdout or kinds.is_within(name, named) or kinds.sounds_held_out(name)
        )
        return is_its_own and name not in needed and not is_program(name)

    held = set(filter(is_held, files))
    # One name stands for a whole folder of them, since each takes a mount.
    mixed = {folder for name in set(files) - held for folder in _folders_of(name)}
    whole = (next((f for f in _folders_of(n) if f not in mixed), n) for n in held)
    return sorted(set(whole))


def _folders_of(name: str) -> Iterator[str]:
    """The outermost first."""
    return map(str, reversed(PurePosixPath(name).parents[:-1]))
