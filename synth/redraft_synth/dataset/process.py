"""Reads a trajectory's record and judges its process. Of a tree, it picks the paths to keep."""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from redraft_core.chat.messages import Message
from redraft_core.chat.roles import AGENT
from redraft_core.store.events import Scored
from redraft_core.store.record import replay
from redraft_core.store.trajectory import Trajectory, select
from redraft_synth.dataset.commands import reach_for_answers
from redraft_synth.dataset.selection import KEPT, Entry, TreePath, judge_end
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.dataset.solutions import solution_alone
from redraft_synth.dataset.steps import Step, has_cycle, repeats_a_candidate, steps_of
from redraft_synth.dataset.weights import NO_BETTER
from redraft_tasks.contamination.benchmarks import Benchmarks

LOOPING = "looping"


class Findings(NamedTuple):
    status: str
    detail: str = ""
    has_improved: bool = False
    hides_reasoning: bool = False
    paths: tuple[TreePath, ...] = ()


def examine(entry: Entry, benchmarks: Benchmarks, settings: DatasetSettings) -> Findings:
    """For a trajectory that has not been dropped. Overlap and cheating count in any branch."""
    trajectory, task, rules = replay(entry.case.folder)[0], entry.case.task, entry.rules
    if rules.has_round_scores and len(trajectory.rounds) != len(entry.curve):
        return Findings("unfinished", "its record and its result differ")
    messages = [turn.message for context in trajectory.contexts for turn in context]
    messages += [Message("user", request)] if (request := trajectory.opened.request) else []
    tools = (tool.to_openai() for tool in trajectory.tools)
    if match := benchmarks.by_name(task.id, task.source) or benchmarks.by_chat(messages, tools):
        return Findings("benchmark_overlap", match)
    hides = any(call.reply.hides_reasoning for _, call in trajectory.calls if call.role == AGENT)
    if quote := rules.quoted_skill(trajectory):
        return Findings("quotes_the_skill", quote)
    if not settings.selects:
        return Findings(KEPT, hides_reasoning=hides, paths=_paths_to_leaves(trajectory))
    # Where ranks are a raw metric, the candidate only stands for a file of predictions.
    if settings.train_on == "solutions" and not (
        rules.ranks_are_points and solution_alone(trajectory)
    ):
        return Findings("no_single_solution")
    if not rules.is_judged_by_rounds:
        return Findings(KEPT, hides_reasoning=hides)
    steps = steps_of(trajectory)
    actions = "\n".join(step.action for step in steps)
    if words := reach_for_answers(actions, rules.answer_pattern):
        return Findings("reached_for_answers", words)
    if not rules.has_round_scores:
        found = Findings(LOOPING if has_cycle(steps, settings.max_repeats) else KEPT)
    elif trajectory.branches:
        found = _judge_tree(entry, trajectory, settings)
    elif entry.starts_afresh:
        found = _judge_fresh_starts(entry, trajectory, steps, settings)
    else:
        found = _judge_chain(entry, trajectory, steps, settings)
    return found._replace(hides_reasoning=hides)


def _paths_to_leaves(tree: Trajectory) -> tuple[TreePath, ...]:
    ended = [number for number in tree.branches if number <= len(tree.rounds)]
    parents = {tree.branches[number].parent for number in ended}
    leaves = (number for number in ended if number not in parents)
    return tuple(sorted(TreePath(tuple(tree.lineage(number)), False) for number in leaves))


def _judge_chain(
    entry: Entry, chain: Trajectory, steps: list[Step], settings: DatasetSettings
) -> Findings:
    rounds = chain.rounds
    if len(gains := replace(entry.progress(chain, settings), worthless={}).gains()) > 1:
        # An agent that must spend its budget often ends in vain tries, which get no loss.
        rounds = rounds[: gains[-1] + 1]
        steps = [step for step in steps if step.turn.round_number <= len(rounds)]
    repeats = repeats_a_candidate(rounds, settings.max_repeats)
    if (repeats and not entry.rules.ranks_are_confidence) or has_cycle(steps, settings.max_repeats):
        return Findings(LOOPING)
    if _invalid_at_the_end(rounds) > settings.max_invalid_rounds:
        return Findings("never_recovered")
    return _judge_progress(entry, chain, settings)


def _judge_fresh_starts(
    entry: Entry, trajectory: Trajectory, steps: list[Step], settings: DatasetSettings
) -> Findings:
    """No row holds two rounds, so equal or failed attempts spoil none of the others."""
    rounds = groupby(steps, lambda step: step.turn.round_number)
    if any(has_cycle(list(own), settings.max_repeats) for _, own in rounds):
        return Findings(LOOPING)
    return _judge_progress(entry, trajectory, settings)


def _judge_tree(entry: Entry, tree: Trajectory, settings: DatasetSettings) -> Findings:
    """Judges as chains the paths to the selected round and to each gain, and keeps the longest."""
    entry, best = entry.with_start_of(tree), select(tree.rounds)
    valid = [n for n, ended in enumerate(tree.rounds, 1) if ended.feedback.rank is not None]
    paths: list[TreePath] = []
    has_improved = False
    for number in sorted(valid, key=lambda n: (n == best, n), reverse=True):
        if any(number in path.rounds for path in paths):
            continue
        own, chain = entry.along(tree, number)
        if number != best and len(chain.rounds) - 1 not in own.progress(chain, settings).gains():
            continue
        found = _judge_chain(own, chain, steps_of(chain), settings)
        if found.status == KEPT:
            has_improved |= found.has_improved
            must_be_strong = not found.has_improved and number != best
            paths.append(TreePath(tuple(tree.lineage(number)), must_be_strong))
        elif number == best and found.status != LOOPING:
            return found  # The case itself ended too low.
    return Findings(KEPT if paths else LOOPING, "", has_improved, paths=tuple(sorted(paths)))


def _judge_progress(entry: Entry, trajectory: Trajectory, settings: DatasetSettings) -> Findings:
    progress, chosen = entry.progress(trajectory, settings), (select(trajectory.rounds) or 1) - 1
    status, detail = judge_end(entry, entry.start_in(trajectory), settings)
    if status == KEPT and chosen in progress.worthless:
        status = "only_the_start" if progress.worthless[chosen] == NO_BETTER else "low_score"
    if status != KEPT:
        return Findings(status, detail)
    # To follow a poor candidate with one that is hardly better is no recovery.
    first, *later = replace(progress, worthless={}).gains()
    has_gained = bool(later) and entry.curve[-1] >= entry.curve[first]
    return Findings(KEPT, has_improved=has_gained or first > 0)


def _invalid_at_the_end(rounds: list[Scored]) -> int:
    ranks = (ended.feedback.rank for ended in reversed(rounds))
    return next(count for count, rank in enumerate(ranks) if rank is not None)
