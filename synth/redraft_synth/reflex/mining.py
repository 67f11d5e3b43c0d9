"""Environment Reflection Skill Discovery: from a pool's successes and failures to skills."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from msgspec import structs

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import FORMAT, LIBRARY, checksum, write_json
from redraft_core.chat.messages import shorten
from redraft_core.models.settings import public_name
from redraft_core.runner.batch import Batch
from redraft_core.store.library import Evidence, SkillCard, write_library
from redraft_synth.reflex.causes import EXPLANATIONS, Cause
from redraft_synth.reflex.questions import (
    PROMPTS,
    Analyzer,
    Diagnosis,
    Label,
    Question,
    Rules,
    diagnosis_of,
    episode_prompt,
)
from redraft_synth.reflex.rollouts import Rollout, rollouts_of
from redraft_synth.reflex.runs import Runs
from redraft_synth.reflex.settings import SkillSettings
from redraft_synth.reflex.trials import CandidateSkill, can_be_clear, measure
from redraft_synth.rollouts.teacher import LABEL
from redraft_tasks.contamination.tool_benchmarks import ToolBenchmarks
from redraft_tasks.families.tools.task import ToolTask

MINING, TOGETHER = "mining.json", "all-environments"
NEARLY_NONE = 0.1
RECURRING = 2
"""The number of tasks on which a mistake must show."""
Pair = tuple[Rollout, Rollout]
"""A failure, and a success on the same task."""


@dataclass
class MiningStats:
    """What became of one environment's episodes."""

    episodes: int
    passed: int
    labelled: int = 0
    disputed: int = 0
    """Episodes on which the verifier and the analyzer disagree. They are not used."""
    tasks_with_pairs: int = 0
    rules: int = 0
    recurring: int = 0
    note: str | None = None
    pairs: list[dict[str, object]] = field(default_factory=list)
    cause: Cause | None = None
    """Why it has no skill."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The tasks and skills that match a benchmark, with what they match."""


@dataclass
class _Environment:
    """One environment on its way through the steps."""

    name: str
    any_task: ToolTask
    tasks: int
    """How many of its mining tasks match no benchmark."""
    rollouts: list[Rollout]
    selection: list[ToolTask]
    stats: MiningStats
    pairs: list[Pair] = field(default_factory=list)
    candidates: list[CandidateSkill] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)


@dataclass
class Miner:
    pool: Mapping[str, Batch]
    """Each policy's finished run on the mining tasks."""
    mining: Sequence[ToolTask]
    selection: Sequence[ToolTask]
    settings: SkillSettings
    folder: Path
    runs: Runs
    benchmarks: ToolBenchmarks
    matches: Mapping[str, str]
    """The tasks that match one of them."""

    async def mine(self) -> tuple[list[SkillCard], dict[str, MiningStats]]:
        by_name = defaultdict(list)
        for policy, batch in self.pool.items():
            for rollout in rollouts_of(policy, batch):
                by_name[rollout.task.environment].append(rollout)
        names = sorted({task.environment for task in self.mining})
        environments = [self._environment(name, by_name[name]) for name in names]
        for place, group in self._groups(environments).items():
            notify(f"Mining {group[0].name if len(group) == 1 else f'{len(group)} environments'}.")
            await self._analyse(group, self.folder / "analysis" / place)
            await self._measure(group, self.folder / "trials" / place)
        cards = list(map(self._card, environments))
        all_stats = {each.name: each.stats for each in environments}
        write_library(self.folder / LIBRARY, cards)
        write_json(self.folder / MINING, {"format": FORMAT, "environments": all_stats})
        return cards, all_stats

    def _environment(self, name: str, played: Sequence[Rollout]) -> _Environment:
        mining = [task for task in self.mining if task.environment == name]
        selection = [task for task in self.selection if task.environment == name]
        rollouts = [each for each in played if each.task.info.id not in self.matches]
        stats = MiningStats(len(rollouts), sum(each.passed for each in rollouts))
        own = {task.info.id for task in (*mining, *selection)}
        stats.left_out = {task: self.matches[task] for task in sorted(own & self.matches.keys())}
        selection = [task for task in selection if task.info.id not in self.matches]
        tasks = sum(task.info.id not in self.matches for task in mining)
        return _Environment(name, mining[0], tasks, rollouts, selection, stats)

    def _groups(self, environments: Sequence[_Environment]) -> dict[str, list[_Environment]]:
        """Environments share each step's run, so a model starts once and has enough to do.

        One that has begun in a folder of its own stays there.
        """
        groups, home = defaultdict(list), self.folder / "analysis"
        is_alone = len(environments) == 1 and not (home / TOGETHER).exists()
        for each in environments:
            is_plain = re.fullmatch(r"\w[\w.-]{0,79}", each.name)
            place = each.name if is_plain else checksum(each.name)
            groups[place if is_alone or (home / place).exists() else TOGETHER].append(each)
        return groups

    async def _analyse(self, group: Sequence[_Environment], home: Path) -> None:
        analyzer = Analyzer(self.settings.analyzer, next(iter(self.pool.values())), self.runs)
        group = [each for each in group if self._is_worth_labelling(each)]
        mixed = {each.name: _of_paired_tasks(each) for each in group}
        asked = {r: Question(episode_prompt("label", r), Label) for r in chain(*mixed.values())}
        labels = await analyzer.answers(asked, home / "labels")
        for each in group:
            labelled = [rollout for rollout in mixed[each.name] if rollout in labels]
            agreed = [rollout for rollout in labelled if labels[rollout].success == rollout.passed]
            each.stats.labelled, each.stats.disputed = len(labelled), len(labelled) - len(agreed)
            each.pairs = list(pair_up(agreed, self.settings.pairs_per_task))
        group = [each for each in group if self._has_enough_pairs(each, "analyzer")]
        questions = {pair: diagnosis_of(*pair) for each in group for pair in each.pairs}
        found = await analyzer.answers(questions, home / "diagnoses")
        for each in group:
            each.pairs = [pair for pair in each.pairs if pair in found]
            each.stats.pairs = [_pair_record(pair, found[pair]) for pair in each.pairs]
        group = [each for each in group if self._has_enough_pairs(each, "analyzer")]
        wanted = {e.name: self._distil({pair: found[pair] for pair in e.pairs}) for e in group}
        rules = await analyzer.answers(wanted, home / "rules", are_needed=True)
        for each in group:
            if each.name in rules:
                self._keep_recurring(each, rules[each.name])
            else:
                each.stats.cause = "analyzer"

    def _is_worth_labelling(self, environment: _Environment) -> bool:
        stats, settings = environment.stats, self.settings
        if settings.keep == "clear-gain" and environment.rollouts and not environment.selection:
            stats.note = "it has no selection tasks to measure a skill on"
            stats.cause = "no_selection"
            return False
        environment.pairs = list(pair_up(environment.rollouts, settings.pairs_per_task))
        cause: Cause = "few_mixed"
        if environment.tasks < settings.min_tasks:
            cause = "contaminated" if stats.left_out else "few_tasks"
        elif len({each.task.info.id for each in environment.rollouts}) < settings.min_tasks:
            cause = "unverified"
        elif min(stats.passed, stats.episodes - stats.passed) <= NEARLY_NONE * stats.episodes:
            cause = "too_easy" if 2 * stats.passed > stats.episodes else "too_hard"
        return self._has_enough_pairs(environment, cause)

    def _has_enough_pairs(self, environment: _Environment, if_not: Cause) -> bool:
        stats, least = environment.stats, self.settings.min_tasks
        stats.tasks_with_pairs = len(_tasks(environment.pairs))
        if stats.tasks_with_pairs < least:
            stats.note, stats.cause = f"it has pairs from fewer than {least} tasks", if_not
        return not stats.cause

    def _keep_recurring(self, environment: _Environment, answer: Rules) -> None:
        rules, recurring = {rule.skill.strip(): rule for rule in answer.rules}, []
        for skill, rule in rules.items():
            shown = [environment.pairs[number - 1] for number in rule.failures]
            if len(tasks := sorted(_tasks(shown))) >= RECURRING:
                policies = sorted({failure.policy for failure, _ in shown})
                recurring.append(
                    CandidateSkill(skill, rule.bad_pattern, policies, tasks, environment.name)
                )
        stats = environment.stats
        stats.rules, stats.recurring = len(rules), len(recurring)
        for each in recurring:
            if match := self.benchmarks.by_skill(each.skill, environment.any_task):
                stats.left_out[each.skill] = match
            elif len(environment.candidates) < self.settings.max_skills:
                environment.candidates.append(each)
        if not environment.candidates:
            stats.cause = "contaminated" if recurring else "nothing_recurred"

    async def _measure(self, group: Sequence[_Environment], home: Path) -> None:
        candidates = [candidate for each in group for candidate in each.candidates]
        tasks = [task for each in group for task in each.selection]
        seeds = self.settings.trial_seeds
        found = await measure(candidates, tasks, self.pool, seeds, home, self.runs)
        for each in group:
            each.evidence = found.get(each.name, [])

    def _card(self, environment: _Environment) -> SkillCard:
        name, stats, task = environment.name, environment.stats, environment.any_task
        verdicts = {each.skill: each.verdict for each in environment.evidence}
        passing = ["helps"] if self.settings.keep == "clear-gain" else ["helps", "unclear", None]
        kept = [each for each in environment.candidates if verdicts.get(each.skill) in passing]
        skills, spec = [each.skill for each in kept], task.folder.spec
        if not (kept or stats.cause):
            stats.cause = _why_all_were_dropped(environment)
        models = [self.settings.analyzer, *(batch.settings for batch in self.pool.values())]
        return SkillCard(
            env_id=name,
            env_name=name if spec.class_name == "Environment" else spec.class_name,
            environment_description=spec.about,
            tools=[tool.to_openai() for tool in task.folder.tools],
            bad_patterns=[each.bad_pattern for each in kept],
            skills=skills,
            analyzer=public_name(str(self.settings.analyzer.model)),
            stand_in=LABEL if any(model.is_rule_based for model in models) else None,
            evidence=[structs.replace(e, kept=e.skill in skills) for e in environment.evidence],
            unproven=[skill for skill in skills if verdicts.get(skill) != "helps"],
            why_empty=EXPLANATIONS[stats.cause] if stats.cause else None,
            decontamination=self.benchmarks.checked,
        )

    def _distil(self, found: Mapping[Pair, Diagnosis]) -> Question[Rules]:
        def check(answer: Rules) -> str | None:
            if any(not 1 <= n <= len(found) for rule in answer.rules for n in rule.failures):
                return f"The failures are numbered from 1 to {len(found)}"
            return None if all(rule.skill.strip() for rule in answer.rules) else "A skill is empty"

        lines = (
            {
                "failure": number,
                "task": failure.task.info.id,
                "mistake": shorten(each.mistake, 1000),
            }
            for number, ((failure, _), each) in enumerate(found.items(), 1)
        )
        task = next(iter(found))[0].task
        text = PROMPTS(
            "distil",
            most=self.settings.max_skills,
            about=task.folder.spec.about,
            tools=task.tools,
            failures="\n".join(json.dumps(line, ensure_ascii=False) for line in lines),
        )
        return Question(text, Rules, check)


def pair_up(rollouts: Sequence[Rollout], most: int) -> Iterator[Pair]:
    """Policies take turns to give a failure. A success that met the same faults is preferred."""
    by_task = defaultdict(list)
    for rollout in rollouts:
        by_task[rollout.task.info.id].append(rollout)
    for _, own in sorted(by_task.items()):
        successes, by_policy = [each for each in own if each.passed], defaultdict(list)
        for failure in (each for each in own if successes and not each.passed):
            by_policy[failure.policy].append(failure)
        # Shuffled by task, or a cap below the pool's size would always pass over the same ones.
        queues = sorted(by_policy.values(), key=lambda failures: failures[0].name)
        for failure in [each for turn in zip_longest(*queues) for each in turn if each][:most]:
            noise = failure.case.task.track, failure.case.seed
            yield failure, max(successes, key=lambda s: (s.case.task.track, s.case.seed) == noise)


def _of_paired_tasks(environment: _Environment) -> list[Rollout]:
    tasks = _tasks(environment.pairs)
    return [each for each in environment.rollouts if each.task.info.id in tasks]


def _why_all_were_dropped(environment: _Environment) -> Cause:
    evidence = environment.evidence
    if not can_be_clear(len(environment.selection)):
        return "few_selection"
    if not evidence or any(each.interval[0] > 0 for each in evidence):
        return "trials_failed"
    return "harmful" if all(each.verdict == "harms" for each in evidence) else "unclear"


def _tasks(pairs: Sequence[Pair]) -> set[str]:
    return {failure.task.info.id for failure, _ in pairs}


def _pair_record(pair: Pair, diagnosis: Diagnosis) -> dict[str, object]:
    failure, success = ({"policy": each.policy, "seed": each.case.seed} for each in pair)
    located = {"first_wrong_turn": diagnosis.first_wrong_turn, "mistake": diagnosis.mistake}
    return {"task": pair[0].task.info.id, "failure": failure, "success": success, **located}


def require_disjoint(mining: Sequence[ToolTask], selection: Sequence[ToolTask]) -> None:
    if unsplit := [task.info.id for task in (*mining, *selection) if not task.folder.spec.split]:
        raise UsageError(
            f"{unsplit[0]} names no split, so skills could be mined and measured on one task. "
            "Add `split: mining`, `selection` or `evaluation` to its task.yaml."
        )
    mined = {task.info.checksum: task.info.id for task in mining}
    for task in selection:
        if task.info.checksum in mined:
            raise UsageError(
                f"{task.info.id}, for selection, is the mining task {mined[task.info.checksum]} "
                "again, so a skill would be measured on a task that it came from. Remove one of "
                "them."
            )


def require_enough(mining: Sequence[ToolTask], least: int) -> None:
    if (most := max(Counter(task.environment for task in mining).values())) < least:
        raise UsageError(
            f"No environment has more than {most} of the mining tasks, and --min-tasks is {least}, "
            "so none could be mined. Take more tasks, or lower it."
        )
