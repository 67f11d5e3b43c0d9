"""`solve` on a folder of code: the user's command measures it, and the result is a patch."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from redraft.solve.applying import apply_command, apply_to_folder, changed_files
from redraft.solve.problem import TASK, Best, Solution, ranked
from redraft.solve.settings import TABLE_FLAGS, ProblemFlags
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import differences, read_text, refuse_changes, write_whole
from redraft_core.store.record import replay
from redraft_core.store.run import cases, read_manifest
from redraft_tasks.families.repository.family import FAMILY
from redraft_tasks.families.repository.files.git import Git
from redraft_tasks.families.repository.files.kinds import some_of
from redraft_tasks.families.repository.grading import confirmation_file, confirmation_of
from redraft_tasks.families.repository.making import make_task
from redraft_tasks.families.repository.noise import Comparison, Confirmation
from redraft_tasks.families.repository.stored import Spec, noise_of, read_task
from redraft_tasks.families.repository.task import left_out_file
from redraft_tasks.family import Track
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings

PATCH, SO_FAR = "best.patch", "best-so-far.patch"


class FolderProblem:
    family = FAMILY

    def __init__(self, path: Path, flags: ProblemFlags) -> None:
        self._home, self._applies = path.resolve(), flags.apply
        self._spec = _spec_of(self._home, flags)

    def describe(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self._spec)

    async def plan(self, run: Path, settings: RunSettings) -> RunPlan:
        if self._home.is_relative_to(run.resolve()):
            raise UsageError(
                f"--save-path holds {self._home} itself, the folder to improve. Use another "
                "--save-path."
            )
        if settings.ray:
            raise UsageError("A folder is measured on this machine, so --ray does not go with it.")
        if (run / TASK).exists():
            stored = msgspec.structs.asdict(read_task(run / TASK)[0])
            refuse_changes(run, differences(stored, self.describe()))
            if changed := changed_files(run):
                notify(
                    f"Warning: {some_of(changed)} changed since this run began. It goes on with "
                    "the files as they were. For today's, give a new --save-path."
                )
        else:
            if settings.backend != "apptainer":  # For root, its containers could not enter.
                run.chmod(0o700)
            await make_task(self._spec, run / TASK, FAMILY.narrow(settings))
        name = re.sub(r"[^\w.-]+", "-", self._home.name).strip(".-") or "folder"
        return RunPlan(name, [Track(name, FAMILY, [run / TASK])], settings)

    def keep(self, run: Path, best: Best) -> Path | None:
        again = _again(best)
        if (best.feedback.rank or 0) <= 0 or (again.is_done and not again.is_gain(self._spec)):
            return None
        write_whole(run / SO_FAR, best.candidate.encode())  # PATCH stands for a confirmed gain.
        return run / SO_FAR

    async def conclude(self, run: Path, best: Best | None, settings: RunSettings) -> Solution:
        spec, snapshot, start = read_task(run / TASK)
        confirmed = next((each for each in ranked(run) if _again(each).is_gain(spec)), None)
        best = confirmed or best
        again = _again(best) if best else Confirmation()
        is_measured = again.is_done and not again.run.error
        before = again.run if is_measured else Comparison(start.values, start.values)
        (baseline, value), noise = before.medians, noise_of(before.start)
        runs = f"{len(before.start)} runs"
        lines = [
            ("Start", f"{spec.metric} {baseline:.6g}"),
            ("Best", _verdict(spec, best, again)),
            ("Noise", f"±{noise:.2g} over {runs}" if {*before.start} - {baseline} else "none"),
        ]
        facts: dict[str, Any] = {"metric": spec.metric, "noise": noise, "changed": []}
        facts |= {"winner": value if is_measured else None, "applied": False}
        if spec.holdout:
            held = again.holdout
            first, last = held.medians if held and not held.error else (start.holdout, None)
            facts["holdout"] = {"baseline": first, "best": last}
            winner = "" if last is None else f", {last:.6g} with the winner"
            lines.append(("Holdout", f"{first:.6g} at the start{winner}"))
        for stale in (PATCH, SO_FAR):
            (run / stale).unlink(missing_ok=True)
        if not confirmed:
            return Solution(baseline, baseline, False, {}, facts, lines + _obstacles(run))
        write_whole(run / PATCH, confirmed.candidate.encode())
        changes = Git().changes(confirmed.candidate, snapshot.prefix)
        facts["changed"] = list(changes)
        lines.append(("Changed", some_of([f"{name} ({n})" for name, n in changes.items()], 10)))
        refusal = apply_to_folder(run, confirmed.candidate) if self._applies else None
        facts["applied"] = self._applies and not refusal
        command = apply_command(spec.folder, run / PATCH)
        lines.append(("Applied", "yes") if facts["applied"] else ("To apply", command))
        return Solution(baseline, value, True, {"patch": run / PATCH}, facts, lines, refusal)


def _again(best: Best) -> Confirmation:
    return confirmation_of(best.case.folder, best.round_number)


def _obstacles(run: Path) -> list[tuple[str, str]]:
    """What may have stood in the way of a gain."""
    errors, left_out, lines = Counter[str](), set[str](), []
    for case in cases(run, read_manifest(run)):
        for number, ended in enumerate(replay(case.folder)[0].rounds, 1):
            if error := ended.feedback.error:
                errors[error.partition(". ")[0].removesuffix(".")] += 1  # Without the log.
            if (file := left_out_file(case.folder, number)).exists():
                left_out.update(read_text(file).splitlines())
    if left_out:
        lines.append(("Left out", f"Changes to {some_of(left_out)}. --edit can allow them."))
    for error, count in errors.most_common(1):
        lines.append(
            ("Errors", f"{error}, in {counted(count, 'round')}. `redraft report` shows more.")
        )
    return lines


def _verdict(spec: Spec, best: Best | None, again: Confirmation) -> str:
    if not best:
        return "No gain: no round gave a candidate that could be measured."
    if not again.is_done:
        return "No gain: no candidate was better than the start."
    log = f"Its output is in {confirmation_file(best.case.folder, best.round_number)}."
    if again.run.error:
        return f"No gain: on round {best.round_number} again, the command {again.run.error}. {log}"
    start, value = again.run.medians
    found = f"round {best.round_number} measures {value:.6g}"
    if not again.run.is_gain(spec):
        return f"No gain: {found}, which is no better than the start beyond the noise."
    if again.holdout and again.holdout.error:
        return f"No gain: {found}, but the holdout command {again.holdout.error}. {log}"
    if not again.is_gain(spec):
        return f"No gain: {found}, but the holdout does not confirm it."
    return f"{spec.metric} {value:.6g}{_change(start, value)}, from round {best.round_number}"


def _change(start: float, value: float) -> str:
    low, high = sorted([start, value])
    if 0 < 2 * low <= high:
        return f" ({high / low:,.1f} times {'lower' if value < start else 'higher'})"
    return f" ({100 * (value - start) / abs(start):+.3g}%)" if start else ""


def _spec_of(home: Path, flags: ProblemFlags) -> Spec:
    for_tables = {"predict", *TABLE_FLAGS} - {"metric"}
    flags.refuse_all_but(set(ProblemFlags.model_fields) - for_tables, "--run")
    if not home.is_dir():
        raise UsageError(f"--run measures a folder, and {home} is a file. Name its folder.")
    if Path.home().is_relative_to(home):
        raise UsageError(f"{home} holds all your files. Name the folder of one project.")
    for name, text in (("run", flags.run), ("holdout", flags.holdout)):
        if text is not None and not text.strip():
            raise UsageError(f"--{name} needs a command.")
    if flags.holdout == flags.run:
        raise UsageError(
            "--holdout is the same command as --run, and so would confirm nothing. Give a command "
            "that measures on other data, or leave --holdout out."
        )
    if not (flags.metric or "").strip():
        raise UsageError("Give --metric NAME, where the command prints `NAME: NUMBER`.")
    if flags.minimize == flags.maximize:
        raise UsageError(
            "Give either --minimize or --maximize, to say whether a lower or a higher "
            f"{flags.metric} is better."
        )
    for name in flags.read_only:
        if not ((home / name).exists() or Path(name).exists()):
            raise UsageError(f"There is no {name}, which --read-only names.")
    edit = tuple(_relative(home, glob) for glob in flags.edit)
    for glob in edit:
        if glob.startswith("/"):
            raise UsageError(f"--edit {glob} lies outside {home}. Name files within that folder.")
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
