"""`solve` on a folder of code: the user's command measures it, and the result is a patch."""

import filecmp
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from redraft.solve.problem import TASK, Best, Solution
from redraft.solve.settings import ProblemFlags
from redraft_core.base.errors import UsageError
from redraft_core.base.files import differences, refuse_changes, write_whole
from redraft_tasks.families.repository import kinds
from redraft_tasks.families.repository.copies import is_folder, list_folder
from redraft_tasks.families.repository.family import FAMILY
from redraft_tasks.families.repository.git import Git, GitError
from redraft_tasks.families.repository.making import make_task
from redraft_tasks.families.repository.noise import Comparison, Confirmation, noise_of
from redraft_tasks.families.repository.stored import FILES, Snapshot, Spec, read_task
from redraft_tasks.families.repository.task import confirmation_of
from redraft_tasks.family import Track
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings

PATCH = "best.patch"


class FolderProblem:
    family = FAMILY

    def __init__(self, path: Path, flags: ProblemFlags) -> None:
        self._home, self._applies = path.resolve(), flags.apply
        self._spec = _spec_of(self._home, flags)

    def describe(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self._spec)

    async def plan(self, run: Path, settings: RunSettings) -> RunPlan:
        if self._home.is_relative_to(run.resolve()):
            raise UsageError(f"--save-path holds {self._home} itself. Name another folder.")
        if settings.ray:
            raise UsageError("A folder is measured on this machine, so --ray does not go with it.")
        if not (run / TASK).exists():
            await make_task(self._spec, run / TASK, FAMILY.narrow(settings))
        stored = msgspec.structs.asdict(read_task(run / TASK)[0])
        refuse_changes(run, differences(stored, self.describe()))
        name = re.sub(r"[^\w.-]+", "-", self._home.name).strip(".-") or "folder"
        return RunPlan(name, [Track(name, FAMILY, [run / TASK])], settings)

    def keep(self, run: Path, best: Best) -> Path | None:
        again = confirmation_of(best.case.folder, best.round_number)
        if (best.feedback.rank or 0) <= 0 or (again and not again.is_gain(self._spec)):
            return None
        # `best.patch` always stands for a gain that was confirmed.
        write_whole(kept := run / "best-so-far.patch", best.candidate.encode())
        return kept

    async def conclude(self, run: Path, best: Best | None, settings: RunSettings) -> Solution:
        spec, snapshot, start = read_task(run / TASK)
        again = confirmation_of(best.case.folder, best.round_number) if best else None
        is_measured = again and not again.run.error
        before = again.run if again and is_measured else Comparison(start.values, start.values)
        (baseline, value), noise = before.medians, noise_of(before.start)
        improved = bool(again and again.is_gain(spec))
        runs = f"{len(before.start)} runs"
        lines = [
            ("Start", f"{spec.metric} {baseline:.6g}"),
            ("Best", _verdict(spec, best, again)),
            ("Noise", f"±{noise:.2g} over {runs}" if {*before.start} - {baseline} else "none"),
        ]
        facts: dict[str, Any] = {"metric": spec.metric, "noise": noise, "changed": []}
        facts |= {"winner": value if is_measured else None, "applied": False}
        if spec.holdout:
            held = again.holdout if again else None
            first, last = held.medians if held and not held.error else (start.holdout, None)
            facts["holdout"] = {"baseline": first, "best": last}
            winner = "" if last is None else f", {last:.6g} with the winner"
            lines.append(("Holdout", f"{first:.6g} at the start{winner}"))
        for stale in (PATCH, "best-so-far.patch"):
            (run / stale).unlink(missing_ok=True)
        if not (best and improved):
            return Solution(baseline, baseline, False, {}, facts, lines)
        write_whole(run / PATCH, best.candidate.encode())
        changes = Git().changes(best.candidate, snapshot.prefix)
        facts["changed"] = list(changes)
        lines.append(("Changed", kinds.some_of([f"{n} ({c})" for n, c in changes.items()], 10)))
        facts["applied"], words = self._hand_over(run, best.candidate, snapshot, changes)
        lines += [("Folder", words)] if words else []
        refusal = (
            f"{words} Nothing was applied." if self._applies and not facts["applied"] else None
        )
        return Solution(baseline, value, True, {"patch": run / PATCH}, facts, lines, refusal)

    def _hand_over(
        self, run: Path, patch: str, snapshot: Snapshot, patched: Iterable[str]
    ) -> tuple[bool, str]:
        """Whether the folder holds the patch, and what to say of it."""
        git, original = Git(), run / TASK / FILES
        listed = (name for name, facts in list_folder(original).items() if not is_folder(facts))
        watched = {n for n in listed if kinds.is_code(n) or kinds.is_test(n) or n in snapshot.named}
        watched = (watched - set(snapshot.ignored)) | set(patched)
        changed = {name for name in watched if not _is_same(original / name, self._home / name)}
        try:
            if changed == set(patched):
                git.apply(patch, self._home, snapshot.prefix, "--reverse", "--check")
                return True, "It holds the patch already."
            if self._applies and not changed:
                git.apply(patch, self._home, snapshot.prefix)
                return True, "The patch was applied."
        except GitError as error:
            if not changed:
                return False, f"git says: {error}."
        return False, f"{kinds.some_of(changed)} changed since the run began." if changed else ""


def _is_same(old: Path, new: Path) -> bool:
    if old.is_symlink() or not (old.is_file() and new.is_file()):
        return old.is_symlink() == new.is_symlink() and os.path.lexists(old) == os.path.lexists(new)
    return filecmp.cmp(old, new, shallow=False)


def _verdict(spec: Spec, best: Best | None, again: Confirmation | None) -> str:
    if not best:
        return "No gain: no round gave a candidate that could be measured."
    if not again:
        return "No gain: no candidate was better than the start."
    if again.run.error:
        return f"No gain: with round {best.round_number} again, the command {again.run.error}."
    start, value = again.run.medians
    found = f"round {best.round_number} measures {value:.6g}"
    if not again.run.is_gain(spec):
        return f"No gain: {found}, which is no better than the start beyond the noise."
    if again.holdout and again.holdout.error:
        return f"No gain: {found}, but the holdout command {again.holdout.error}."
    if not again.is_gain(spec):
        return f"No gain: {found}, but the holdout does not confirm it."
    return f"{spec.metric} {value:.6g}{_change(start, value)}, from round {best.round_number}"


def _change(start: float, value: float) -> str:
    low, high = sorted([start, value])
    if 0 < 2 * low <= high:
        return f" ({high / low:,.1f} times {'lower' if value < start else 'higher'})"
    return f" ({100 * (value - start) / abs(start):+.3g}%)" if start else ""


def _spec_of(home: Path, flags: ProblemFlags) -> Spec:
    flags.refuse_all_but(set(ProblemFlags.model_fields) - {"target", "predict"}, "--run")
    if not home.is_dir():
        raise UsageError(f"--run measures a folder, and {home} is a file. Name its folder.")
    if Path.home().is_relative_to(home):
        raise UsageError(f"{home} holds all your files. Name the folder of one project.")
    for name, text in (("run", flags.run), ("holdout", flags.holdout)):
        if text is not None and not text.strip():
            raise UsageError(f"--{name} needs a command.")
    if not (flags.metric or "").strip():
        raise UsageError("Give --metric NAME, where the command prints `NAME: NUMBER`.")
    if flags.minimize == flags.maximize:
        raise UsageError("Give either --minimize or --maximize.")
    for name in flags.read_only:
        if not ((home / name).exists() or Path(name).exists()):
            raise UsageError(f"There is no {name}, which --read-only names.")
    edit = tuple(_relative(home, glob) for glob in flags.edit)
    for glob in edit:
        if glob.startswith("/"):
            raise UsageError(f"--edit {glob} lies outside {home}.")
    return Spec(
        folder=str(home),
        run=str(flags.run),
        metric=str(flags.metric).strip(),
        is_lower_better=flags.minimize,
        goal=flags.goal,
        edit=edit,
        holdout=flags.holdout,
        leave_out=tuple(_relative(home, glob) for glob in flags.leave_out),
        read_only=tuple(_relative(home, name) for name in flags.read_only),
        repeats=flags.repeats,
    )


def _relative(home: Path, typed: str) -> str:
    """Relative to the folder, unless outside it. The shell may have made it relative to here."""
    is_from_here = Path(typed).exists() and not (home / typed).exists()
    path = Path(os.path.normpath((Path.cwd() if is_from_here else home) / typed))
    return "*" if path == home else str(path.relative_to(home) if home in path.parents else path)
