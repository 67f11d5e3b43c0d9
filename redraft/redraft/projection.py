"""Scales a pilot's records up to the tokens, money and hours of the full run."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, stdev

import msgspec
from msgspec import Struct
from scipy.special import stdtrit

from redraft.agents import Workload
from redraft.evaluation import as_served
from redraft.pipeline import Pipeline
from redraft.recipe import Stage
from redraft_core.dataset import Card, read_card
from redraft_core.files import FORMAT
from redraft_core.prices import FREE, prices_for
from redraft_core.protocols import Usage
from redraft_core.record import Trajectory, replay
from redraft_core.run import Case, Manifest, cases, read_manifest
from redraft_core.settings import AGENT, JUDGE, RunSettings
from redraft_eval.summary import summarise
from redraft_synth.dataset.build import SELECTION, held_out_sources
from redraft_synth.dataset.selection import KEPT
from redraft_tasks.tracks import Track
from redraft_train.launch import Ranks, visible_gpus
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import this_machine
from redraft_train.tokens import sequence_lengths

_WEB_TALLIES = ("searches", "scholar_searches", "visits")


class Estimate(Struct, frozen=True):
    """With its 95% interval, whose upper end is None where one task says nothing of the spread."""

    value: float
    low: float
    high: float | None

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high and self.high * factor)


class Line(Struct, kw_only=True):
    """A figure is None where it is unknown, which is not 0."""

    stage: Stage
    model: str
    track: str | None = None
    sampled: int
    """Cases, or for the training sequences, as is `planned`."""
    planned: int
    input_tokens: Estimate | None = None
    output_tokens: Estimate | None = None
    tokens_by_role: dict[str, Estimate] = {}
    web_requests: Estimate | None = None
    hours: Estimate | None = None
    gpu_hours: Estimate | None = None
    cost: Estimate | None = None
    """Of all but `unpriced`."""
    unpriced: list[str] = []


class Projection(Struct, kw_only=True):
    format: int = FORMAT
    lines: list[Line]
    totals: dict[str, Estimate | None]
    """Of the lines that have the figure. `incomplete` names those that some line lacks."""
    incomplete: list[str]
    unpriced: list[str]
    failed: int
    """The pilot's evaluation cases that failed, and so are in no figure."""
    notes: list[str]


@dataclass(frozen=True)
class _Spent:
    """By one case."""

    usage: dict[str, Usage | None]
    """By role. None where an endpoint reported none."""
    web_requests: int
    seconds: float
    model_seconds: float
    context_size: int


@dataclass(frozen=True)
class _Sample:
    """The finished cases of one model on one track."""

    by_task: list[list[tuple[Case, _Spent]]]
    planned: int

    def total(self, figure: Callable[[Case, _Spent], float]) -> Estimate:
        """Seeds are averaged first, because they are not independent tasks."""
        means = [fmean(figure(*each) for each in task) for task in self.by_task]
        mean = fmean(means)
        if len(means) < 2:
            return Estimate(mean, 0, None).times(self.planned)
        half = float(stdtrit(len(means) - 1, 0.975)) * stdev(means) / math.sqrt(len(means))
        return Estimate(mean, max(0, mean - half), mean + half).times(self.planned)

    @property
    def spent(self) -> list[_Spent]:
        return [spent for task in self.by_task for _, spent in task]


def project(pilot: Pipeline, stages: Sequence[Stage]) -> Projection:
    """From a pilot that has run `stages`, the rollouts among them."""
    recipe, work = pilot.recipe, pilot.all_rollouts()
    lines, taught = [], []
    notes = [
        "Each figure is the pilot's mean for a task, times the full run's cases. Ranges are "
        "Student's 95% intervals over the tasks; a few long cases can take a run beyond them.",
        "Hours are the cases' own time over the concurrency, or their commands' over the cores and "
        "GPUs if that is more. An endpoint is slower under the full load, and starts do not count.",
    ]
    for run, settings in zip(pilot.rollout_runs, recipe.rollout_settings().values(), strict=True):
        manifest = read_manifest(run)
        samples = [_sample(run, manifest, track, settings) for track in work.tracks]
        taught.append(samples)
        for track, sample in zip(work.tracks, samples, strict=True):
            lines.append(_line("rollouts", manifest, track, settings, sample))
    if "training" in stages:
        lines.append(_training(pilot, work, taught, notes))
    if "evaluation" in stages:
        lines += _evaluation(pilot)
        notes.append(
            "The pilot's tuned model has hardly been trained. The real one may run longer."
        )
    if later := [stage for stage in recipe.stages()[4:] if stage not in stages]:
        notes.append(f"Not projected, as the pilot stopped earlier: {' and '.join(later)}.")
    for line in lines:
        _price_gpus(line, recipe.pilot.gpu_hour_price)
    notes += sorted(filter(None, _stand_ins([*pilot.rollout_runs, *pilot.eval_runs])))
    figures = "input_tokens", "output_tokens", "hours", "gpu_hours", "cost"
    unpriced = [each for line in lines for each in line.unpriced]
    unpriced += ["the dataset's reviewer"] if recipe.dataset.reviewer_model else []
    return Projection(
        lines=lines,
        totals={name: _sum(getattr(line, name) for line in lines) for name in figures},
        incomplete=[
            name
            for name in figures
            if any(getattr(line, name) is None for line in lines) or (name == "cost" and unpriced)
        ],
        unpriced=list(dict.fromkeys(unpriced)),
        failed=sum(result.failed for result in summarise(pilot.eval_runs).results),
        notes=notes,
    )


def _sample(run: Path, manifest: Manifest, track: Track, settings: RunSettings) -> _Sample:
    by_task = defaultdict(list)
    for case in cases(run, manifest):
        result = case.result(manifest.budget) if case.task.track == track.name else None
        if result and result.status == "done":  # A failed case has paid for only a part.
            web = sum(result.tallies.get(name, 0) for name in _WEB_TALLIES)
            by_task[case.task].append((case, _spent(replay(case.folder)[0], web)))
    tasks = len(track.folders) + len(track.questions)
    return _Sample(list(by_task.values()), tasks * settings.seeds)


def _spent(trajectory: Trajectory, web_requests: int) -> _Spent:
    by_role = defaultdict(list)
    for _, call in trajectory.calls:
        by_role[call.role].append(call.reply.usage)
    grading = sum(call.seconds for _, call in trajectory.calls if call.role == JUDGE)
    return _Spent(
        {role: _added(usages) for role, usages in by_role.items()},
        web_requests,
        trajectory.seconds + grading,
        sum(call.seconds for _, call in trajectory.calls),
        sum(turn.message.guess_tokens() for turns in trajectory.contexts for turn in turns),
    )


def _added(usages: Sequence[Usage | None]) -> Usage | None:
    known = [msgspec.structs.astuple(usage) for usage in usages if usage]
    return Usage(*map(sum, zip(*known, strict=True))) if len(known) == len(usages) else None


def _line(
    stage: Stage, run: Manifest, track: Track, settings: RunSettings, sample: _Sample
) -> Line:
    model = ", ".join(filter(None, [run.settings["model"], run.settings["control"]]))
    spent = sample.spent
    line = Line(
        stage=stage, model=model, track=track.name, sampled=len(spent), planned=sample.planned
    )
    if not spent:
        line.unpriced = [f"{model} on {track.name}, where no case finished"]
        return line

    def total(figure: Callable[[str, Usage], float], roles: Iterable[str]) -> Estimate:
        chosen = set(roles)
        return sample.total(
            lambda _, case: sum(figure(r, u) for r, u in case.usage.items() if u and r in chosen)
        )

    roles = {role for case in spent for role in case.usage}
    uncounted = {role for case in spent for role, usage in case.usage.items() if usage is None}
    if not uncounted:
        line.input_tokens = total(lambda _, usage: usage.prompt, roles)
        line.output_tokens = total(lambda _, usage: usage.completion, roles)
    for role in sorted(roles - uncounted):
        line.tokens_by_role[role] = total(lambda _, u: u.prompt + u.completion, [role])
    prices = {role: known for role in roles if (known := prices_for(settings, role))}
    paid = {role for role in prices.keys() - uncounted if prices[role] != FREE}
    for role in sorted(roles - paid):
        if prices.get(role) != FREE:
            name = settings.endpoints.get(role, settings).model
            lack = "reports no usage" if role in prices else "has no input_price and output_price"
            line.unpriced.append(f"the {'teacher' if role == AGENT else role} {name}, which {lack}")
    if any(case.web_requests for case in spent) and not (settings.corpus or settings.replay):
        line.web_requests = sample.total(lambda _, case: case.web_requests)
        line.unpriced.append("searches and page visits")
    if paid or not line.unpriced:
        line.cost = total(lambda role, usage: prices[role].of(usage), paid)
    line.hours = _hours(track, settings, run.machine["cores"], sample)
    line.gpu_hours = line.hours.times(len(settings.gpus))
    return line


def _hours(track: Track, settings: RunSettings, cores: int, sample: _Sample) -> Estimate:
    """A case's clock stops while its command waits for a core or a GPU, and the wall's does not."""
    at_once = min(settings.concurrency, sample.planned)
    limits = [sample.total(lambda _, case: case.seconds).times(1 / at_once)]
    if track.kind != "research":
        benches = min(max(1, cores // settings.cpus), len(settings.gpus) or cores)
        commands = sample.total(lambda _, case: max(0, case.seconds - case.model_seconds))
        limits.append(commands.times(1 / benches))
    longest = max(case.seconds for case in sample.spent)
    highs = [limit.high for limit in limits if limit.high is not None]
    value, low = max(limit.value for limit in limits), max(limit.low for limit in limits)
    seconds = Estimate(max(value, longest), low, max(*highs, longest) if highs else None)
    return seconds.times(1 / 3600)


def _evaluation(pilot: Pipeline) -> Iterator[Line]:
    tracks = {t.name: (t, work.settings) for work in pilot.all_evaluations() for t in work.tracks}
    for run in pilot.eval_runs:
        manifest = read_manifest(run)
        for name in dict.fromkeys(task.track for task in manifest.tasks):
            track, given = tracks[name]
            settings = as_served(given, manifest.settings["model"], {})
            sample = _sample(run, manifest, track, settings)
            line = _line("evaluation", manifest, track, settings, sample)
            # The machine is held whole, whichever GPUs the server and the commands take.
            line.gpu_hours = line.hours and line.hours.times(visible_gpus())
            yield line


def _training(
    pilot: Pipeline, work: Workload, taught: Sequence[Sequence[_Sample]], notes: list[str]
) -> Line:
    train, dataset = pilot.recipe.train, pilot.folder / "dataset"
    card = read_card(dataset)
    assert train
    assert card
    lengths, growth = sequence_lengths(dataset, train), _growth(pilot, card, work, taught)
    full = list(islice(cycle(lengths), max(1, round(len(lengths) * growth.value))))
    ranks = Ranks().resolved(train)
    hardware = this_machine(ranks.gpus or 1, ranks.nodes, pilot.root / "checkpoint")
    plan = make_plan(train, hardware, full)
    notes.append(
        f"Training: the pilot's sequences, of {fmean(lengths):,.0f} tokens on average and "
        f"{max(lengths):,} at most, scaled by the size of the trajectories that it kept, "
        f"in {plan.steps:,} steps. Its hours are the plan's, and were not measured."
    )
    notes += plan.notes
    if not plan.fits:
        notes.append(f"The full training would be short of {' and '.join(plan.short_of)}.")
    spread = growth.times(1 / growth.value)
    line = Line(stage="training", model=train.base_model, sampled=len(lengths), planned=len(full))
    line.input_tokens = growth.times(sum(lengths) * train.epochs)
    line.output_tokens = line.cost = Estimate(0, 0, 0)
    line.hours = spread.times(plan.hours) if plan.hours else None
    gpu_hours = 0 if plan.hardware.on_cpu else plan.gpu_hours
    line.gpu_hours = None if gpu_hours is None else spread.times(gpu_hours)
    return line


def _growth(
    pilot: Pipeline, card: Card, work: Workload, taught: Sequence[Sequence[_Sample]]
) -> Estimate:
    """The full training split over the pilot's, in which validation takes another share."""
    text = (pilot.folder / "dataset" / SELECTION).read_bytes()
    decisions = [each for each in msgspec.json.Decoder().decode_lines(text) if each["fate"] == KEPT]
    kept = {(each["run"], each["track"], each["task"], each["seed"]) for each in decisions}
    totals, trained = [], 0.0
    for run, samples in enumerate(taught, 1):

        def size(case: Case, spent: _Spent, run: int = run) -> float:
            return spent.context_size * ((run, case.task.track, case.task.id, case.seed) in kept)

        totals += [sample.total(size) for sample in samples if sample.by_task]
        for case, spent in (each for s in samples for task in s.by_task for each in task):
            trained += size(case, spent) * (case.task.source not in card.validation_sources)
    sources = Counter(source for track in work.tracks for source in track.sources())
    validating = sum(sources[each] for each in held_out_sources(set(sources), pilot.recipe.dataset))
    whole = _sum(totals)
    assert whole
    return whole.times((1 - validating / sources.total()) / trained)


def _price_gpus(line: Line, price: float | None) -> None:
    if line.gpu_hours and not line.gpu_hours.value:
        return
    if line.gpu_hours and price is not None:
        line.cost = _sum([line.cost, line.gpu_hours.times(price)])
        return
    if line.sampled:
        line.unpriced.append(
            "GPU hours, without pilot.gpu_hour_price"
            if line.gpu_hours
            else "training on a GPU whose speed the plan does not know"
        )
    if line.cost and not line.cost.value:
        line.cost = None


def _stand_ins(runs: Iterable[Path]) -> set[str | None]:
    manifests = map(read_manifest, runs)
    return {m.origin.stand_in and f"{m.settings['model']}: {m.origin.stand_in}." for m in manifests}


def _sum(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """The ends are added, as if all erred one way: the lines share their tasks."""
    known = [each for each in estimates if each]
    highs = [each.high for each in known if each.high is not None]
    value, low = sum(each.value for each in known), sum(each.low for each in known)
    return Estimate(value, low, sum(highs) if len(highs) == len(known) else None) if known else None
