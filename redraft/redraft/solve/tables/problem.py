"""A table as a problem: the agent improves on a standard model, and held-out rows judge it."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from redraft.solve.problem import TASK, Best, Solution
from redraft.solve.settings import TABLE_FLAGS, ProblemFlags
from redraft.solve.tables import script
from redraft.solve.tables.baselines import Model, constant_guess, standard_model
from redraft.solve.tables.reading import NewRows, Table, read_new_rows, read_table
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC, checksum_files, filling, refuse_changes, write_whole
from redraft_core.base.intervals import Interval
from redraft_core.base.rows import InvalidTable
from redraft_core.store.run import MANIFEST
from redraft_graders.metric_names import METRICS, metric_named
from redraft_graders.metrics import Array, Measure, difference
from redraft_synth.admission.drafts import Files, write_files
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.tables.labels import FEWEST_IN_CLASS
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.tasks import source_name, user_task
from redraft_tasks.admission import SOLUTIONS, TaskRejected
from redraft_tasks.families.ml.admission import labelled_rows
from redraft_tasks.families.ml.family import FAMILY
from redraft_tasks.families.ml.folder import DESCRIPTION, PUBLIC, START, Spec, TaskFolder
from redraft_tasks.families.ml.runner import Runner
from redraft_tasks.families.ml.task import submission_of
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.leakage.columns import leaking_column
from redraft_tasks.planning import RunPlan, track_plans
from redraft_tasks.settings import RunSettings

CANDIDATE = "candidate.py"
"""The agent's best, where held-out rows have not confirmed it."""
PERIODS = 10
"""Rows that are close in time err alike, so this many stretches of time count as independent."""
_TO_BEAT = "The first version, which is to be beaten, has a validation score of "


class Scored(NamedTuple):
    model: Model
    validation: Measure
    held_out: Measure


@dataclass
class _Prepared:
    table: Table
    new: NewRows | None
    task: TaskFolder
    clusters: Array
    """For each held-out row, a number that it shares with those that it depends on."""
    constant: Scored
    standard: Scored
    leak: str | None

    @property
    def baseline(self) -> Scored:
        return max(self.standard, self.constant, key=lambda each: each.validation.rank)

    def script(self, name: str, model: Model) -> str:
        return script.script_of(name, model.code, self.table, self.new, self.task.spec)


@dataclass
class TableProblem:
    path: Path
    flags: ProblemFlags
    family = FAMILY
    _prepared: _Prepared = field(init=False)

    def __post_init__(self) -> None:
        flags = self.flags
        flags.refuse_all_but({*TABLE_FLAGS, "goal", "predict", "minimize", "maximize"}, "a table")
        given = flags.model_dump(include=TABLE_FLAGS, exclude_unset=True)
        self.options = TableOptions.parse(given | {"description": flags.goal}, self.path)
        is_loss = bool(flags.metric) and METRICS[metric_named(flags.metric)].is_loss
        if flags.maximize if is_loss else flags.minimize:
            raise UsageError(
                "A table's --metric has its own direction. Leave out --minimize and --maximize."
            )
        if flags.predict and not flags.predict.is_file():
            raise UsageError(f"There is no file {flags.predict} for --predict.")
        self.table = read_table(self.path, self.options)
        self.new = read_new_rows(flags.predict, self.table, self.options) if flags.predict else None

    def describe(self) -> dict[str, Any]:
        table = {"table": self.path.resolve(), "checksum": checksum_files([self.path])}
        options = self.options.model_dump(mode="json", include={*TABLE_FLAGS, "description"})
        return table | {"predict": self.flags.predict} | options

    async def plan(self, run: Path, settings: RunSettings) -> RunPlan:
        table, new, predict = self.table, self.new, self.flags.predict
        _refuse_overwriting(run, [self.path, *filter(None, [predict])])
        source = source_name(self.path.stem)
        try:
            files, rows = user_task(table.examples, source, self.options)
        except TaskRejected as rejection:
            raise UsageError(f"{self.path}: {rejection}") from None
        spec = Spec.parse(yaml.safe_load(str(files[SPEC])))
        models = (
            constant_guess(spec),
            standard_model(spec, len(rows) * table.examples.features.shape[1]),
        )
        files = {name: text for name, text in files.items() if not name.startswith(SOLUTIONS)}
        task = _place(run, source, files | {f"{PUBLIC}/{START}": models[1].code + "\n"})
        async with TaskResources(settings) as resources:
            runner = resources.shared(Runner, resources.sandbox)
            constant, standard = [await _try(runner, task, model) for model in models]
        notify(
            f"Validation {spec.metric_title}: standard model {_figure(standard.validation.value)}, "
            f"constant guess {_figure(constant.validation.value)}."
        )
        if not (run / MANIFEST).exists():
            task = _with_score_to_beat(task, standard.validation)
        if leak := _leak(task):
            notify(f"Warning: {leak}")
        held_out = rows[list(map(int, task.answers["test"]))]
        clusters = _clusters(table, held_out)
        self._prepared = _Prepared(table, new, task, clusters, constant, standard, leak)
        return track_plans({str(task.path.absolute()): settings})[0]

    def keep(self, run: Path, best: Best) -> Path | None:
        own = self._prepared
        if (best.feedback.rank or 0) <= own.baseline.validation.rank:
            return None
        text = own.script(CANDIDATE, Model("the agent's model", best.candidate))
        script.write_all(run, script.data_files(own.table, own.new) | {CANDIDATE: text.encode()})
        return run / CANDIDATE

    async def conclude(self, run: Path, best: Best | None, settings: RunSettings) -> Solution:
        own, baseline = self._prepared, self._prepared.baseline
        agent = _scored_best(own.task, best) if best else None
        gain = _gain(own, agent) if agent else None
        is_ahead = agent is not None and agent.validation.rank > baseline.validation.rank
        chosen = agent if agent and is_ahead and gain and gain[0] > 0 else baseline
        for name in (CANDIDATE, script.SOLUTION, script.NEW, script.PREDICTIONS):
            (run / name).unlink(missing_ok=True)
        files, refusal = {"solution": run / script.SOLUTION}, None
        if own.new:
            chosen, predictions, refusal = await self._predict(own.new, chosen, settings)
            if predictions:
                files["predictions"] = run / script.PREDICTIONS
                write_whole(files["predictions"], predictions)
        text = own.script(script.SOLUTION, chosen.model).encode()
        script.write_all(run, script.data_files(own.table, own.new) | {script.SOLUTION: text})
        if best and chosen is baseline and (kept := self.keep(run, best)):
            files["candidate"] = kept
        facts = {
            "metric": own.task.spec.metric,
            "positive": own.task.spec.positive,
            "held_out_rows": len(own.clusters),
            "constant": own.constant.held_out.value,
            "standard": own.standard.held_out.value,
            "candidate": agent and agent.held_out.value,
            "round": best and best.round_number,
            "gain_interval": gain,
            "leak": own.leak,
            "rare_rows": own.table.rare_rows,
        }
        values, lines = (baseline.held_out.value, chosen.held_out.value), _lines(own, agent, chosen)
        return Solution(*values, chosen is not baseline, files, facts, lines, refusal)

    async def _predict(
        self, new: NewRows, chosen: Scored, settings: RunSettings
    ) -> tuple[Scored, bytes | None, str | None]:
        """With the model that made them, which is the baseline if `chosen` fails, and why."""
        own, faults = self._prepared, []
        async with TaskResources(settings) as resources:
            runner = resources.shared(Runner, resources.sandbox)
            for each in [chosen] if chosen is own.baseline else [chosen, own.baseline]:
                notify(f"Fitting {each.model.title} to all rows, for {self.flags.predict}.")
                text = own.script(script.SOLUTION, each.model)
                try:
                    made = await script.predictions_of(runner, text, own.table, new, own.task.spec)
                except Failure as failure:
                    if failure.party != "model":
                        raise
                    faults.append(f"{each.model.title} could not predict. {failure.detail}")
                else:
                    instead = f" The predictions are by {each.model.title}."
                    return each, made, faults[0] + instead if faults else None
        return own.baseline, None, " And ".join(faults)


def _refuse_overwriting(run: Path, given: list[Path]) -> None:
    for path in given:
        if path.resolve().parent == run.resolve():
            raise UsageError(f"{path} lies where the results go. Move it out of {run}.")


def _place(run: Path, source: str, files: Files) -> TaskFolder:
    folder = run / TASK / source
    if not (run / MANIFEST).exists():
        shutil.rmtree(run / TASK, ignore_errors=True)
    elif not all(_holds(folder / name, str(text)) for name, text in files.items()):
        refuse_changes(run, ["the table, or a flag that describes it, changed"])
    if not folder.exists():
        with filling(folder) as partial:
            write_files(partial, files)
    return TaskFolder(folder)


def _holds(path: Path, text: str) -> bool:
    stored = path.read_bytes().decode() if path.is_file() else None
    if stored and path.name == DESCRIPTION:
        stored = stored.rpartition(_TO_BEAT)[0]
    return stored == text


def _with_score_to_beat(task: TaskFolder, start: Measure) -> TaskFolder:
    """An agent that is not told goes on from its own first try, even if that was worse."""
    with (task.path / PUBLIC / DESCRIPTION).open("a", encoding="utf-8") as file:
        file.write(f"{_TO_BEAT}{start.score:.1f} ({task.spec.metric_title} {start.value:.4g}).\n")
    return TaskFolder(task.path)


def _scored(task: TaskFolder, model: Model, submission: str) -> Scored:
    return Scored(model, task.measure(submission, "validation"), task.measure(submission, "test"))


async def _try(runner: Runner, task: TaskFolder, model: Model) -> Scored:
    attempt = await runner.attempt(task, model.code)
    try:
        if attempt.error:
            raise InvalidTable(attempt.error)
        return _scored(task, model, attempt.submission)
    except InvalidTable as fault:
        raise UsageError(
            f"Even {model.title} fails on this table: {str(fault).rstrip('.')}. "
            "If it is too large, pass --max-rows or --drop."
        ) from None


def _scored_best(task: TaskFolder, best: Best) -> Scored:
    path = submission_of(best.case.folder, best.round_number)
    if not path.is_file():
        raise Failure("judge", f"{path} is gone")
    model = Model(f"the agent's model of round {best.round_number}", best.candidate)
    return _scored(task, model, path.read_text("utf-8"))


def _leak(task: TaskFolder) -> str | None:
    """Only a warning, since the user may know that the column is there in time."""
    table, _, known = labelled_rows(task)
    spec, most = task.spec, AdmissionSettings().max_column_score
    features, labels = table.drop(columns=[spec.id_column, spec.target]), table[spec.target]
    if found := leaking_column(features, labels.to_numpy(), known, spec.is_numeric, most):
        return f"{found[1]} If it is not known beforehand, pass --drop {found[0]!r}."
    return None


def _clusters(table: Table, held_out: Array) -> Array:
    plan = table.examples.plan
    if plan.times is None or plan.subjects is not None:
        return table.examples.groups[held_out]
    times = plan.times[held_out]
    periods: Array = np.searchsorted(np.sort(times), times) * PERIODS // len(times)
    return periods if periods.any() else table.examples.groups[held_out]


def _gain(own: _Prepared, agent: Scored) -> Interval:
    """Positive where the agent's model is better, whatever the metric's direction."""
    pair = agent.held_out, own.baseline.held_out
    better, worse = pair[::-1] if METRICS[own.task.spec.metric].is_loss else pair
    return difference(better, worse, own.clusters)


def _lines(own: _Prepared, agent: Scored | None, chosen: Scored) -> list[tuple[str, str]]:
    spec, baseline = own.task.spec, own.baseline
    better = "lower" if METRICS[spec.metric].is_loss else "higher"
    rows = counted(len(own.clusters), "held-out row")
    lines = [
        ("Metric", f"{spec.metric_title} on {rows}; {better} is better"),
        ("Constant", _figure(own.constant.held_out.value)),
        ("Standard", f"{_figure(own.standard.held_out.value)}, {own.standard.model.title}"),
    ]
    if not agent:
        said, verdict = "no valid candidate", "No gain."
    else:
        said, (low, high) = (
            f"{_figure(agent.held_out.value)}, {agent.model.title}",
            _gain(own, agent),
        )
        interval = f"95% interval {_figure(low, 3)} to {_figure(high, 3)}"
        if chosen is agent:
            gap = abs(agent.held_out.value - baseline.held_out.value)
            verdict = f"A gain of {_figure(gap, 3)} over {baseline.model.title} ({interval})."
        elif agent.validation.rank <= baseline.validation.rank:
            verdict = "No gain on the validation rows."
        else:
            verdict = "It failed on the new rows." if low > 0 else f"No clear gain ({interval})."
    if chosen is not agent:
        verdict += f" The solution is {baseline.model.title}."
    warnings = [("Warning", text) for text in (own.leak, _rare_classes(own.table)) if text]
    return [*lines, ("Agent", said), ("Result", verdict), *warnings]


def _rare_classes(table: Table) -> str | None:
    if not (rare := table.rare_rows):
        return None
    return (
        f"The figures leave out {rare:,} of {rare + len(table.examples.labels):,} rows, whose "
        f"classes have under {FEWEST_IN_CLASS} rows each. Those classes are never predicted."
    )


def _figure(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
