"""Admission by execution: a task's own solutions, and rubbish, go through the loop's own steps."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from redraft_core.errors import UsageError
from redraft_core.files import checksum, checksum_files, read_text, write_json, write_whole
from redraft_core.messages import shorten
from redraft_core.protocols import JUDGE_ERROR, Calibration, Feedback, Task, Verdict
from redraft_synth.drafts import SOLUTIONS, Unfit
from redraft_synth.settings import AdmissionSettings
from redraft_synth.tables.leaks import find_leak, find_leak_in_file
from redraft_tasks.admitted import ADMISSION, Admission, read_admission
from redraft_tasks.coding.problems import ProblemTask
from redraft_tasks.coding.workspace import hand_over
from redraft_tasks.ml.task import MLTask
from redraft_tasks.opener import Opener, try_candidate
from redraft_tasks.scripted.folder import DATA, PRIVATE, WORKSPACE
from redraft_tasks.scripted.task import ScriptedTask

RUBBISH = {
    "empty": "",
    "garbage": "lorem, ipsum {dolor\n%% sit; nan amet\n",
    "wild numbers": "-1 987654321987 0 -7 1e308\n" * 400,
}


def folder_checksum(folder: Path) -> str:
    files = sorted(f for f in folder.rglob("*") if f.is_file() and f != folder / ADMISSION)
    return checksum([[f.relative_to(folder).as_posix() for f in files], checksum_files(files)])


def _thresholds(settings: AdmissionSettings) -> dict[str, float]:
    return settings.model_dump(include=set(AdmissionSettings.model_fields))


def standing(folder: Path, draft: str, settings: AdmissionSettings) -> Admission | None:
    """The decision stored in `folder`, if it was on these very files and thresholds."""
    stored = read_admission(folder)
    is_current = stored and (stored.draft, stored.settings) == (draft, _thresholds(settings))
    return stored if is_current else None


async def admit(folder: Path, opener: Opener, settings: AdmissionSettings) -> Admission:
    """Decide on the task in `folder`, and store the decision there."""
    admission = Admission(draft=folder_checksum(folder), settings=_thresholds(settings))
    try:
        try:
            task = await opener.task(folder)
            admission.task = task.checksum
            admission.calibration = await _Exam(task, folder, settings, admission).sit()
        except UsageError as error:
            raise Unfit("malformed", str(error)) from None
    except Unfit as unfit:
        admission.reason = unfit.reason
        admission.detail = str(unfit).replace(f"{folder}/", "").replace(str(folder), "the task")
    write_json(folder / ADMISSION, admission)
    return admission


@dataclass(frozen=True)
class _Trial:
    feedback: Feedback
    verdict: Verdict

    @property
    def scores(self) -> tuple[float, float]:
        return max(0.0, self.feedback.rank or 0), self.verdict.score

    @property
    def fault(self) -> str | None:
        if self.feedback.rank is None:
            return shorten(self.feedback.text, 1500)
        return None if self.verdict.status == "ok" else self.verdict.message


@dataclass(frozen=True)
class _Exam:
    task: Task
    folder: Path
    settings: AdmissionSettings
    admission: Admission

    async def sit(self) -> Calibration:
        """Raises Unfit. The cheap checks come first."""
        baseline, references = self._solutions("baseline")[0], self._solutions("reference")
        self._check_secrets(references)
        await self._check_rubbish()
        reference, first = await self._working_reference(references)
        low = await self._try("baseline", read_text(baseline))
        if low.fault:
            raise Unfit("baseline_failed", f"The baseline does not work: {low.fault}")
        for side, top, bottom in zip(("feedback", "grade"), first.scores, low.scores, strict=True):
            if top - bottom < self.settings.min_gap:
                raise Unfit(
                    "no_headroom",
                    f"In the {side}, the reference scores {top:.1f} and the baseline {bottom:.1f}. "
                    f"They must be {self.settings.min_gap:g} apart (--min-gap).",
                )
        spread = await self._spread(reference, first)
        noise = max(spread, first.verdict.details.get("standard_error", 0))
        return Calibration(first.verdict.score, round(noise, 6))

    def _solutions(self, role: str) -> list[Path]:
        found = filter(Path.is_file, (self.folder / SOLUTIONS).glob(f"{role}*"))
        if solutions := sorted(found, key=lambda path: path.stem):
            return solutions
        raise Unfit(f"no_{role}", f"The folder {SOLUTIONS} has no file named {role}.")

    def _check_secrets(self, references: list[Path]) -> None:
        task, most, leak = self.task, self.settings.max_column_score, None
        if isinstance(task, MLTask) and most <= 100:
            leak = find_leak(task.folder, most)
        if isinstance(task, ScriptedTask):
            if (table := task.folder.spec.training_table) and most <= 100:
                leak = find_leak_in_file(self.folder / table.path, table.target, most)
            secrets = [*references, *task.folder.files(PRIVATE)]
            hidden = {checksum_files([file]): file for file in secrets if file.stat().st_size}
            for shown in task.folder.files(WORKSPACE, DATA):
                if secret := hidden.get(checksum_files([shown])):
                    raise Unfit("answers_in_reach", f"The agent sees {shown}, a copy of {secret}.")
        if leak:
            raise Unfit("leaking_column", leak)

    async def _check_rubbish(self) -> None:
        for name, text in RUBBISH.items():
            if isinstance(self.task, ProblemTask):  # Source that does not compile tests no checker.
                text = f'#include <cstdio>\nint main() {{ fputs(R"({text})", stdout); }}\n'
            highest = max((await self._try(name, text)).scores)
            if isinstance(self.task, ScriptedTask):
                highest = max(highest, await self._as_output(self.task, name, text))
            if highest > self.settings.max_garbage:
                raise Unfit(
                    "accepts_garbage",
                    f"A candidate that gives {name} output scores {highest:.1f}. "
                    f"The most allowed is {self.settings.max_garbage:g} (--max-garbage).",
                )

    async def _as_output(self, task: ScriptedTask, name: str, text: str) -> float:
        """A garbage script crashes before the scorer sees anything, so give it garbage directly."""
        spec = task.folder.spec
        with tempfile.TemporaryDirectory(prefix="redraft-") as scratch:
            for output in spec.scored_files:
                write_whole(Path(scratch, output), text.encode())
            hand_over(Path(scratch))
            commands = filter(None, (spec.score, spec.grade))
            verdicts = [await task.score(command, Path(scratch)) for command in commands]
        for verdict in verdicts:
            _check_scorer(f"{name} output", verdict)
        return max(verdict.score for verdict in verdicts)

    async def _working_reference(self, references: list[Path]) -> tuple[str, _Trial]:
        """Old contest solutions may not compile here, so one that works is enough."""
        is_exact = isinstance(self.task, ProblemTask) and self.task.problem.spec.exact
        working, fault = [], None
        for path in references:
            trial = await self._try(path.stem, source := read_text(path))
            if trial.fault:
                fault = fault or trial.fault
            elif is_exact and min(trial.scores) < 100:
                raise Unfit(
                    "reference_failed",
                    f"{path.name} scores {trial.scores[0]:.1f} and {trial.scores[1]:.1f}, not 100. "
                    "Several answers may be right, or the time limit too tight for this machine.",
                )
            else:
                working.append((source, trial))
        if not working:
            raise Unfit("reference_failed", f"The reference does not work: {fault}")
        return working[0]

    async def _spread(self, reference: str, first: _Trial) -> float:
        trials = [await self._try("repeat", reference) for _ in range(self.settings.repeats - 1)]
        if fault := next(filter(None, (trial.fault for trial in trials)), None):
            raise Unfit("flaky", f"The reference works only at times: {fault}")
        sides = zip(*(trial.scores for trial in (first, *trials)), strict=True)
        widest = max(sides, key=lambda scores: max(scores) - min(scores))
        if (spread := max(widest) - min(widest)) > self.settings.max_spread:
            raise Unfit(
                "flaky",
                f"The same reference scores {', '.join(f'{score:.1f}' for score in widest)}. "
                f"They may be {self.settings.max_spread:g} apart (--max-spread). Seed all chance.",
            )
        return float(spread)

    async def _try(self, name: str, candidate: str) -> _Trial:
        feedback, verdict = await try_candidate(self.task, candidate)
        verdict = verdict or Verdict("invalid_submission", 0.0)
        _check_scorer(f"the candidate '{name}'", verdict)
        trial = _Trial(feedback, verdict)
        self.admission.scores.setdefault(name, []).append(trial.scores)
        highest = max(*trial.scores, 100 * verdict.details.get("highest_ratio", 0))
        if highest > 100 + 1e-6:
            raise Unfit("out_of_range", f"'{name}' scores {highest:.1f}, and the top must be 100.")
        return trial


def _check_scorer(subject: str, verdict: Verdict) -> None:
    if verdict.status == JUDGE_ERROR:
        raise Unfit("scorer_broke", f"The scorer broke on {subject}: {verdict.message}")
