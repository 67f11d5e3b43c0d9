"""Reflective Skill Distillation: from a pool's successes and failures to recovery rules."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import FORMAT, LIBRARY, checksum, write_json
from redraft_core.chat.messages import shorten
from redraft_core.models.settings import public_name
from redraft_core.runner.batch import Batch
from redraft_core.store.library import SkillCard, write_library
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
from redraft_synth.reflex.trials import CandidateSkill, measure
from redraft_synth.rollouts.teacher import LABEL
from redraft_tasks.families.tools.task import ToolTask

MINING = "mining.json"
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


@dataclass
class Miner:
    pool: Mapping[str, Batch]
    """Each policy's finished run on the mining tasks."""
    selection: Sequence[ToolTask]
    settings: SkillSettings
    folder: Path
    runs: Runs

    async def mine(self) -> tuple[list[SkillCard], dict[str, MiningStats]]:
        by_environment = defaultdict(list)
        for policy, batch in self.pool.items():
            for rollout in rollouts_of(policy, batch):
                by_environment[rollout.task.environment].append(rollout)
        cards, all_stats = [], {}
        for name, rollouts in sorted(by_environment.items()):
            notify(f"Mining {name}.")
            all_stats[name] = MiningStats(len(rollouts), sum(each.passed for each in rollouts))
            cards.append(await self._card(name, rollouts, all_stats[name]))
        write_library(self.folder / LIBRARY, cards)
        write_json(self.folder / MINING, {"format": FORMAT, "environments": all_stats})
        return cards, all_stats

    async def _card(self, name: str, rollouts: Sequence[Rollout], stats: MiningStats) -> SkillCard:
        place = name if re.fullmatch(r"\w[\w.-]{0,79}", name) else checksum(name)
        tasks = [task for task in self.selection if task.environment == name]
        candidates = []
        if tasks:
            candidates = await self._candidates(rollouts, stats, self.folder / "analysis" / place)
        else:
            stats.note = "it has no selection tasks to measure a skill on"
        seeds, trials = self.settings.trial_seeds, self.folder / "trials" / place
        evidence = await measure(candidates, tasks, self.pool, seeds, trials, self.runs)
        kept, task = [each for each in evidence if each.kept], rollouts[0].task
        spec = task.folder.spec
        models = [self.settings.analyzer, *(batch.settings for batch in self.pool.values())]
        return SkillCard(
            env_id=name,
            env_name=name if spec.class_name == "Environment" else spec.class_name,
            environment_description=spec.about,
            tools=[tool.to_openai() for tool in task.tools],
            bad_patterns=[each.bad_pattern for each in kept],
            skills=[each.skill for each in kept],
            analyzer=public_name(str(self.settings.analyzer.model)),
            stand_in=LABEL if any(model.is_rule_based for model in models) else None,
            evidence=evidence,
        )

    async def _candidates(
        self, rollouts: Sequence[Rollout], stats: MiningStats, home: Path
    ) -> list[CandidateSkill]:
        settings = self.settings
        analyzer = Analyzer(settings.analyzer, next(iter(self.pool.values())), self.runs)
        pairs = list(pair_up(rollouts, settings.pairs_per_task))
        if len(tasks := _tasks(pairs)) >= settings.min_tasks:  # Otherwise labels would be wasted.
            mixed = [each for each in rollouts if each.task.info.id in tasks]
            asked = {each: Question(episode_prompt("label", each), Label) for each in mixed}
            labels = await analyzer.answers(asked, home / "labels")
            agreed = [each for each, label in labels.items() if label.success == each.passed]
            stats.labelled, stats.disputed = len(labels), len(labels) - len(agreed)
            pairs = list(pair_up(agreed, settings.pairs_per_task))
        if len(_tasks(pairs)) >= settings.min_tasks:
            questions = {pair: diagnosis_of(*pair) for pair in pairs}
            found = await analyzer.answers(questions, home / "diagnoses")
            stats.pairs = [_pair_record(pair, diagnosis) for pair, diagnosis in found.items()]
            pairs = list(found)
        stats.tasks_with_pairs = len(_tasks(pairs))
        if stats.tasks_with_pairs < settings.min_tasks:
            stats.note = f"it has pairs from fewer than {settings.min_tasks} tasks"
            return []
        answers = await analyzer.answers({0: self._distil(found)}, home / "rules", are_needed=True)
        rules = {rule.skill.strip(): rule for each in answers.values() for rule in each.rules}
        candidates = []
        for skill, rule in rules.items():
            shown = [pairs[number - 1] for number in rule.failures]
            if len(tasks := _tasks(shown)) >= RECURRING:
                policies = sorted({failure.policy for failure, _ in shown})
                candidates.append(CandidateSkill(skill, rule.bad_pattern, policies, sorted(tasks)))
        stats.rules, stats.recurring = len(rules), len(candidates)
        return candidates[: settings.max_skills]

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
                f"{task.info.id}, for selection, is the mining task {mined[task.info.checksum]}."
            )


def require_enough(mining: Sequence[ToolTask], least: int) -> None:
    if (most := max(Counter(task.environment for task in mining).values())) < least:
        raise UsageError(
            f"No environment has more than {most} of the mining tasks, and min_tasks is {least}, "
            "so none could be mined. Take more tasks, or lower it."
        )
