"""Finds runs, and reads each as one arm of a comparison."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.base.files import checksum, differences
from redraft_core.chat.roles import AGENT
from redraft_core.costs.prices import RunPrices
from redraft_core.models.identity import CHECKPOINT_KEYS, WEIGHTS, Facts, changes
from redraft_core.runner.resuming import served_in_use
from redraft_core.settings.traits import Trait, defining_values, fields_with
from redraft_core.store.run import (
    Case,
    Manifest,
    Result,
    TaskEntry,
    cases,
    prompted_otherwise,
    read_manifest,
)
from redraft_core.store.spent import Spent, total
from redraft_eval.analysis.repricing import NewPrices
from redraft_tasks.planning import unread_settings
from redraft_tasks.registry import family_named, spec_named
from redraft_tasks.reports import FamilyReport, RunView, agent_plays, is_checkpoint
from redraft_tasks.settings import RunSettings

_VARY = fields_with(RunSettings, Trait.VARIES_BY_ARM)
_CHANGE = re.compile(r"""(.+?) was ((?:'(?:\\.|[^'\\])*'|"[^"]*"|[^'"])+?), now (.+)""")
"""As `differences` words it. A quoted value may itself hold ", now"."""


@dataclass(eq=False)
class Arm(RunView):
    """One side of a comparison: a run on one track, or several shards of such a run."""

    settings: RunSettings
    run_prices: RunPrices
    shards: tuple["Arm", ...] = ()
    rivals: tuple["Arm", ...] = field(default=(), repr=False)
    """The runs that differ from it only in their strategy and size, with itself. A chain leads."""

    @cached_property
    def own(self) -> FamilyReport:
        """What its family and its track add to the report."""
        family = family_named(self.tasks[0].family)
        spec, report = spec_named(family.without_condition(self.track)), family.report(self)
        if spec and family_named(spec.family) is family:  # Else a folder has the track's name.
            spec.amend_report(self, report)
        return report

    @cached_property
    def unread(self) -> set[str]:
        return _unread(self.manifest)

    @cached_property
    def _served(self) -> dict[str, Facts]:
        return served_in_use(self.manifest, self.unread)

    @property
    def readable_budgets(self) -> Sequence[int]:
        return self.budgets if self.settings.independent_budgets else range(1, self.budget + 1)

    def mix(self, rounds: float) -> dict[int, float]:
        """The shares of cases at the two nearest budgets that give a mean of `rounds`."""
        if isinstance(rounds, int):
            return {rounds: 1}
        fewer, more = next(each for each in pairwise(self.readable_budgets) if rounds <= each[1])
        share = (rounds - fewer) / (more - fewer)
        return {fewer: 1 - share, more: share}

    def controls(self, arms: Sequence["Arm"]) -> list[tuple["Arm", list[str]]]:
        """The control runs of this model, each with the differences that rule out a comparison.

        Restarts are the control of any strategy, and a blind run only of its own.
        """
        found = []
        for other in arms:
            if (other.track, other.model) != (self.track, self.model):
                continue
            if self.control or not other.control:
                continue
            if self._takes_as_control(other):
                found.append((other, self._mismatches(other)))
            elif not any(rival.way == other.way for rival in self.rivals):
                found.append((other, differences({"strategy": other.way}, {"strategy": self.way})))
        return found

    def fits_at_equal_budgets(self, other: "Arm") -> bool:
        """`other` is a control."""
        return self._takes_as_control(other) and not self._mismatches(other, but={"budget"})

    def _takes_as_control(self, other: "Arm") -> bool:
        return other.control == "restart" or other.way == self.way

    def competes_with(self, other: "Arm") -> bool:
        """Whether the two are runs of one model that differ at most in strategy and size."""
        return (
            (self.track, self.model) == (other.track, other.model)
            and not (self.control or other.control)
            and not self._mismatches(other, but={"budget"})
            and bool(self.finished_tasks & other.finished_tasks)
        )

    @cached_property
    def finished_tasks(self) -> set[tuple[str, str]]:
        return set(map(identity, self.by_task))

    def pools_with(self, other: "Arm") -> bool:
        """Whether the two differ only in their tasks, and have none in common."""
        ours, theirs = self.tasks, other.tasks
        # A family's prompts are known only where both have tasks of it.
        families = {task.family for task in ours} & {task.family for task in theirs}
        shared = _variants(ours) & _variants(theirs)
        return (
            self._identity() == other._identity()
            and not self.manifest.origin.is_learning  # Each step has other weights.
            and not changes(self._served, other.manifest.served)
            and not {task.id for task in ours} & {task.id for task in theirs}
            and families == {family for family, *_ in shared}
        )

    def _identity(self) -> dict[str, Any]:
        """What the shards of one run must have in common."""
        run, settings = self.manifest, self.manifest.settings
        home = run.location.working_folder if run.location else ""
        data = settings["data_path"] and os.path.normpath(Path(home, settings["data_path"]))
        own = {key: settings[key] for key in ("control", "seeds", "rounds")}
        facts = {"budget": run.budget, "track": self.track, "name": self.model, "data": data}
        return self._experiment() | own | facts | {"strategy": self.way, "from": run.imported}

    def _mismatches(self, other: "Arm", but: Set[str] = frozenset()) -> list[str]:
        found = differences(*(arm._experiment() | dict.fromkeys(but) for arm in (other, self)))
        found += changes(other.manifest.served, self._served)
        if prompted_otherwise(self.manifest, other.manifest):
            found.append("the prompts, tools or corpus differ")
        return found

    def _experiment(self) -> dict[str, Any]:
        settings = self.manifest.settings
        model = self.manifest.origin.weights or settings["base_url"]
        others = {"model": model, "budget": self.budget, "judge_prompt": self.manifest.grader}
        serving = self.manifest.origin.serving
        return _compared(self.manifest, _VARY) | others | {"serve": serving and serving.defining()}


def read_arms(runs: Sequence[Path], prices: NewPrices | None = None) -> list[Arm]:
    prices = prices or NewPrices()
    manifests = [read_manifest(folder) for folder in runs]
    prices.check_roles(manifests)
    arms = []
    for folder, manifest in zip(runs, manifests, strict=True):
        planned = list(cases(folder, manifest))
        settings = prices.over(manifest)
        run_prices = settings.run_prices(len(planned), manifest.origin.serving)
        by_track: dict[str, dict[Case, Result | None]] = defaultdict(dict)
        for case in planned:
            by_track[case.task.track][case] = case.stored_result()
        for track, results in by_track.items():
            arms.append(Arm(folder, manifest, track, results, settings, run_prices))
    arms = _pooled(arms)
    if any(arm.strategy != "chain" for arm in arms):
        _find_rivals(arms)
        for arm in arms:
            arm.label = arm.named(with_strategy=arm.control != "restart")
    labels = {arm: arm.label for arm in arms}
    for arm in arms:
        namesakes = [other for other in arms if labels[other] == arm.label]
        repeats_a_track = len({other.track for other in namesakes}) < len(namesakes)
        if repeats_a_track or any(is_other_model(arm, other) for other in namesakes):
            arm.label += f" ({arm.folder})"
    return arms


def is_other_model(arm: Arm, other: Arm) -> bool:
    """Whatever their names."""
    ours, theirs = arm.manifest, other.manifest
    agent = {AGENT: ours.served.get(AGENT, {})}
    return ours.origin.weights != theirs.origin.weights or bool(changes(agent, theirs.served))


def grouped(arms: Sequence[Arm], belong: Callable[[Arm, Arm], bool]) -> list[list[Arm]]:
    groups: list[list[Arm]] = []
    for arm in arms:
        fitting = [group for group in groups if all(belong(arm, other) for other in group)]
        if fitting:
            fitting[0].append(arm)
        else:
            groups.append([arm])
    return groups


def _find_rivals(arms: Sequence[Arm]) -> None:
    for group in grouped(arms, Arm.competes_with):
        is_comparable = set.intersection(*(arm.finished_tasks for arm in group))
        if len({arm.way for arm in group}) > 1 and is_comparable:
            for arm in group:
                arm.rivals = tuple(sorted(group, key=lambda each: each.strategy != "chain"))


def _pooled(arms: Sequence[Arm]) -> list[Arm]:
    groups = grouped(arms, Arm.pools_with)
    return [_pool(group) if len(group) > 1 else group[0] for group in groups]


def _pool(shards: Sequence[Arm]) -> Arm:
    shards = sorted(shards, key=lambda shard: shard.settings.start_index)
    first, runs = shards[0], [shard.manifest for shard in shards]
    manifest = structs.replace(
        runs[0],
        tasks=[task for run in runs for task in run.tasks],
        changes=[change for run in runs for change in run.changes],
        earlier_budgets=sorted({budget for run in runs for budget in run.earlier_budgets}),
        grading=max(run.grading for run in runs),
        pending=next((run.pending for run in runs if run.pending), None),
    )
    every_case = {case: result for shard in shards for case, result in shard.every_case.items()}
    return replace(first, manifest=manifest, every_case=every_case, shards=tuple(shards))


def _compared(run: Manifest, free: Set[str]) -> dict[str, Any]:
    """The settings that define the run, except those that are `free` to differ."""
    settings = defining_values(RunSettings, run.settings, free | _unread(run))
    for role, own in settings["roles"].items():
        if is_checkpoint(run, role):  # Its name is only that of its folder.
            facts = run.served.get(role, {})
            own |= {"model": "a checkpoint", **{key: facts.get(key) for key in CHECKPOINT_KEYS}}
    return settings


def _unread(run: Manifest) -> set[str]:
    return unread_settings((task.family for task in run.tasks), run.settings)


def _variants(tasks: Iterable[TaskEntry]) -> set[tuple[str | None, ...]]:
    return {(task.family, task.prompts, task.revision, task.image) for task in tasks}


def identity(task: TaskEntry) -> tuple[str, str]:
    return task.id, task.checksum


def halves(tasks: Iterable[TaskEntry]) -> tuple[set[str], set[str]]:
    """The sources to pick on, and those to try the pick on. Their names alone decide."""
    sources = sorted({task.source for task in tasks}, key=checksum)
    return set(sources[::2]), set(sources[1::2])


def spent_by(results: Iterable[Result], rounds: int) -> Spent:
    return total(result.spent_by(rounds) for result in results)


def side_by_side(change: str) -> str:
    """Rewords a difference from another run to this one, since neither became the other."""
    if not (parts := _CHANGE.fullmatch(change)):
        return change
    there, here = ("unset" if value == "None" else value for value in parts.groups()[1:])
    return f"{parts[1]} is {here} here and {there} there"


def differing_conditions(one: Manifest, other: Manifest) -> list[str]:
    """What differs between two models' runs of a track, apart from the model."""
    servings = [run.origin.serving for run in (one, other)]
    free = _VARY - {"wording", "fault_mode"} if prompted_otherwise(one, other) else _VARY
    free = free | {"model"} | _unread(one) | _unread(other)

    def conditions(run: Manifest) -> dict[str, Any]:
        settings = _compared(run, free)
        for role, own in settings["roles"].items():
            served = [{role: each.served.get(role, {})} for each in (one, other)]
            is_same = all(WEIGHTS in each[role] for each in served) and not changes(*served)
            if is_same or agent_plays(run, role):
                kept = {key: own[key] for key in own.keys() - {"checkpoint", *CHECKPOINT_KEYS}}
                settings["roles"][role] = kept | {"model": "the same" if is_same else "the agent's"}
        settings["judge_prompt"] = run.grader
        if serving := run.origin.serving:
            facts = serving.defining() | {"vllm_args": serving.vllm_args}
            facts["draft_tokens"] = serving.draft_tokens
            settings["serve"] = {
                key: value
                for key, value in facts.items()
                if not all(each and key in each.models_own for each in servings)
            }
        return settings

    return differences(conditions(one), conditions(other))
