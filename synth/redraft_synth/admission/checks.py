"""Admission by execution: a task's own solutions, and rubbish, go through the loop's own steps."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from redraft_core.base.files import checksum, checksum_files, read_text, well_formed, write_json
from redraft_core.chat.messages import shorten
from redraft_core.loop.task import Task
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.outcomes import JUDGE_ERROR, Calibration, Feedback, Verdict
from redraft_synth.admission.settings import AdmissionSettings
from redraft_tasks.admission import SOLUTIONS, TaskRejected, unfit_if_malformed
from redraft_tasks.families.ml.task import MLTask
from redraft_tasks.families.problems.task import ProblemTask
from redraft_tasks.families.scripted.exposure import find_exposure
from redraft_tasks.families.scripted.task import ScriptedTask, outputs_of
from redraft_tasks.families.tools.admission import examine_tool_task
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.folders.admitted import ADMISSION, Admission, read_admission
from redraft_tasks.folders.resources import TaskResources, try_candidate
from redraft_tasks.leakage.leaks import find_leak, find_leak_in_file
from redraft_tasks.workspace.probes import RUBBISH, Probe, ProbedTask, randomness_fault

_LAST_NUMBER = re.compile(r"(?m)(?<![\w.])-?\.?\d[\d.]*+(?:[eE][-+]?\d++)?+(?=[^\w\n]*+$)")
LONG_OUTPUT = 20


def folder_checksum(folder: Path) -> str:
    """A link counts by what it says, and is not followed."""
    paths = sorted(path for path in folder.rglob("*") if path != folder / ADMISSION)
    files = [path for path in paths if not path.is_symlink() and path.is_file()]
    links = [(path.relative_to(folder), path.readlink()) for path in paths if path.is_symlink()]
    names = [well_formed(file.relative_to(folder).as_posix()) for file in files]
    return checksum([names + list(map(ascii, links)), checksum_files(files)])


def _thresholds(settings: AdmissionSettings) -> dict[str, float]:
    return settings.model_dump(include=set(AdmissionSettings.model_fields))


def standing(folder: Path, draft: str, settings: AdmissionSettings) -> Admission | None:
    """The decision stored in `folder`, if it was on these very files and thresholds."""
    stored = read_admission(folder)
    is_current = stored and (stored.draft, stored.settings) == (draft, _thresholds(settings))
    return stored if is_current else None


async def admit(folder: Path, opener: TaskResources, settings: AdmissionSettings) -> Admission:
    """Decide on the task in `folder`, and store the decision there."""
    admission = Admission(draft=folder_checksum(folder), settings=_thresholds(settings))
    try:
        with unfit_if_malformed():
            task = await opener.task(folder)
            admission.task = task.info.checksum
            if isinstance(task, ToolTask):
                admission.calibration = await examine_tool_task(task, folder)
            else:
                admission.calibration = await _Exam(task, folder, settings, admission).sit()
    except TaskRejected as unfit:
        admission.reason = unfit.reason
        admission.detail = str(unfit).replace(f"{folder}/", "").replace(str(folder), "the task")
    write_json(folder / ADMISSION, admission)
    return admission


@dataclass(frozen=True)
class _Trial:
    feedback: Feedback
    verdict: Verdict
    outputs: dict[str, str]
    """What a scripted task's scorer got, if all of it is text."""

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
        self._check_leaks(references)
        await self._check_rubbish()
        reference, first = await self._working_reference(references)
        if isinstance(self.task, ScriptedTask):
            await self._check_spoilt_outputs(self.task, first)
        low = await self._try("baseline", read_text(baseline))
        if low.fault:
            raise TaskRejected("baseline_failed", f"The baseline does not work: {low.fault}")
        for side, top, bottom in zip(("feedback", "grade"), first.scores, low.scores, strict=True):
            if top - bottom < self.settings.min_gap:
                raise TaskRejected(
                    "no_headroom",
                    f"In the {side}, the reference scores {top:.1f} and the baseline {bottom:.1f}. "
                    f"They must be {self.settings.min_gap:g} apart (--min-gap)."
                    + " The scorer may never look at the candidate."
                    * (top == bottom and isinstance(self.task, ProbedTask)),
                )
        spread = await self._spread(reference, first)
        noise = max(spread, first.verdict.details.get("standard_error", 0))
        return Calibration(first.verdict.score, round(noise, 6))

    def _solutions(self, role: str) -> list[Path]:
        found = filter(Path.is_file, (self.folder / SOLUTIONS).glob(f"{role}*"))
        if solutions := sorted(found, key=lambda path: path.stem):
            return solutions
        raise TaskRejected(f"no_{role}", f"The folder {SOLUTIONS} has no file named {role}.")

    def _check_leaks(self, references: list[Path]) -> None:
        task, most, leak = self.task, self.settings.max_column_score, None
        if isinstance(task, MLTask) and most <= 100:
            leak = find_leak(task.folder, most)
        if isinstance(task, ScriptedTask):
            if (table := task.folder.spec.training_table) and most <= 100:
                leak = find_leak_in_file(self.folder / table.path, table.target, most)
            if exposure := find_exposure(task.folder, references):
                raise TaskRejected("answers_in_reach", exposure)
        if leak:
            raise TaskRejected("leaking_column", leak)

    async def _check_rubbish(self) -> None:
        if not isinstance(task := self.task, ProbedTask):
            for name in ("empty", "garbage"):
                tried = await self._try(name, RUBBISH[name])
                self._refuse_rubbish(Probe(f"the {name} candidate", tried.scores[0], tried.verdict))
            return
        task.is_trusted = True  # The checks here are the stricter ones.
        trials = await task.rubbish()
        if fault := randomness_fault(task.spread):
            raise TaskRejected("accepts_garbage", fault)
        for trial in trials:
            self.admission.scores.setdefault(trial.subject, []).append(
                (trial.seen, trial.grade.score)
            )
            self._refuse_rubbish(trial)

    async def _check_spoilt_outputs(self, task: ScriptedTask, good: _Trial) -> None:
        """A scorer may refuse plain rubbish, and still fall for output of the right form."""
        spoilt = {name: _LAST_NUMBER.sub("nan", text) for name, text in good.outputs.items()}
        # If only a few lines end in a number, the rest of the output may earn its score.
        if spoilt and all(2 * text.count("nan") > text.count("\n") for text in spoilt.values()):
            self._refuse_rubbish(await task.try_files("well-formed but nan output", spoilt))
        lines = {name: text.splitlines(keepends=True) for name, text in good.outputs.items()}
        if lines and all(len(each) >= LONG_OUTPUT for each in lines.values()):
            cut = {name: "".join(each[:2]) for name, each in lines.items()}
            trial = await task.try_files("only two lines of output", cut)
            self._refuse_rubbish(trial, min(good.scores) / 2)

    def _refuse_rubbish(self, trial: Probe, allowed: float = 0) -> None:
        _check_scorer(trial.subject, trial.grade)
        if trial.highest > max(allowed, self.settings.max_garbage):
            hint = " It must score the files in output/. Set `worst` to any floor that it has."
            raise TaskRejected(
                "accepts_garbage",
                f"The scorer rewards rubbish: {trial.subject} scores {trial.highest:.1f}, and "
                "should get about 0 (--max-garbage)." + hint * isinstance(self.task, ScriptedTask),
            )

    async def _working_reference(self, references: list[Path]) -> tuple[str, _Trial]:
        """Old contest solutions may not compile here, so one that works is enough."""
        is_exact = isinstance(self.task, ProblemTask) and self.task.problem.spec.exact
        working, fault = [], None
        for path in references:
            trial = await self._try(path.stem, source := read_text(path))
            if trial.fault:
                fault = fault or trial.fault
            elif is_exact and min(trial.scores) < 100:
                raise TaskRejected(
                    "reference_failed",
                    f"{path.name} scores {trial.scores[0]:.1f} and {trial.scores[1]:.1f}, not 100. "
                    "Several answers may be right, or the time limit too tight for this machine.",
                )
            else:
                working.append((source, trial))
        if not working:
            raise TaskRejected("reference_failed", f"The reference does not work: {fault}")
        return working[0]

    async def _spread(self, reference: str, first: _Trial) -> float:
        trials = [await self._try("repeat", reference) for _ in range(self.settings.repeats - 1)]
        if fault := next(filter(None, (trial.fault for trial in trials)), None):
            raise TaskRejected("flaky", f"The reference works only at times: {fault}")
        sides = zip(*(trial.scores for trial in (first, *trials)), strict=True)
        widest = max(sides, key=lambda scores: max(scores) - min(scores))
        if (spread := max(widest) - min(widest)) > self.settings.max_spread:
            raise TaskRejected(
                "flaky",
                f"The same reference scores {', '.join(f'{score:.1f}' for score in widest)}. "
                f"They may be {self.settings.max_spread:g} apart (--max-spread). Seed all chance.",
            )
        return float(spread)

    async def _try(self, name: str, candidate: str) -> _Trial:
        outputs = {}
        with Scratch() as scratch:
            feedback, verdict = await try_candidate(self.task, candidate, scratch)
            if isinstance(self.task, ScriptedTask) and verdict and name.startswith("reference"):
                with suppress(UnicodeError):
                    names, made = self.task.folder.spec.scored_files, outputs_of(scratch, 1)
                    outputs = {each: (made / each).read_text("utf-8") for each in names}
        verdict = verdict or Verdict("invalid_submission", 0.0)
        _check_scorer(f"the candidate '{name}'", verdict)
        trial = _Trial(feedback, verdict, outputs)
        self.admission.scores.setdefault(name, []).append(trial.scores)
        highest = max(*trial.scores, 100 * verdict.details.get("highest_ratio", 0))
        if highest > 100 + 1e-6:
            hint = " Check `worst` and `best`." if isinstance(self.task, ScriptedTask) else ""
            raise TaskRejected(
                "out_of_range", f"'{name}' scores {highest:.1f}, and the top must be 100." + hint
            )
        return trial


def _check_scorer(subject: str, verdict: Verdict) -> None:
    if verdict.status == JUDGE_ERROR:
        raise TaskRejected("scorer_broke", f"The scorer broke on {subject}: {verdict.message}")
