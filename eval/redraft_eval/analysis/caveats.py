"""What would make a run's score mislead, whatever its track."""

import re
from collections.abc import Iterator

from redraft_core.base.console import counted
from redraft_core.chat.roles import AGENT, REVIEWER
from redraft_core.models.origin import shared_sources
from redraft_core.store.outcomes import JUDGE_ERROR
from redraft_core.store.run import MANIFEST
from redraft_core.store.trajectory import CUT_OFF, TRUNCATED
from redraft_eval.analysis.arms import Arm
from redraft_tasks.family import FLOOR, SCORER_FAULT


def warnings(arm: Arm) -> Iterator[str]:
    manifest, settings = arm.manifest, arm.settings
    changes = [what for change in manifest.changes for what in change.what]
    if imported := manifest.imported:
        yield f"read from the logs of {imported.agent} ({imported.format}), and not run here"
        yield from imported.notes
    if arm.budget < manifest.budget:
        yield f"shown at a budget of {arm.budget}, as that of {manifest.budget} is unfinished"
    elif manifest.earlier_budgets:
        yield f"extended from a budget of {counted(manifest.earlier_budgets[0], 'round')}"
    smaller = [r for case, r in arm.every_case.items() if r and case.budget < arm.largest_budget]
    if failed := sum(result.status == "failed" for result in smaller):
        yield f"{counted(failed, 'failed case')} of smaller budgets counted as 0 there"
    if seen := shared_sources(manifest.origin.trained_on, (task.source for task in arm.tasks)):
        yield f"not held out: it was trained on tasks from {', '.join(seen[:5])}"
    if manifest.pending:
        yield "a regrade is pending, so these are the earlier grades; `redraft regrade` finishes it"
    if manifest.origin.is_learning:
        yield "not an evaluation: these are a training's episodes, and only some had any noise"
    for role, facts in manifest.served.items():
        if role != AGENT and (stand_in := facts.get("stand_in")):
            yield f"its {role} is a stand-in, so the scores mean little: {stand_in}"
    if settings.backend == "none" and arm.own.runs_code:
        yield "ran without a sandbox, so candidates could reach the answers"
    if settings.network and "network" not in arm.unread:
        yield "the agent's commands could use the network, and so look answers up"
    if settings.skills:
        how = "was given" if settings.skill_library else "could read"
        yield f"{how} the skills in {settings.skills}"
    if lost := arm.tallies["interrupted_calls"]:
        yield f"stopping the run cost the agent the results of {counted(lost, 'tool call')}"
    if full := arm.tallies["overflowed_branches"]:
        yield f"{counted(full, 'round')} ran out of context, and gave no candidate"
    yield from _incomplete(arm)
    yield from _scorers(arm)
    if any(what.startswith("machine.") for what in changes):
        yield f"the run moved to other hardware; see {MANIFEST}"
    if any(what.startswith(("commit ", "version ")) for what in changes):
        yield f"the run was resumed by another version or commit of Redraft; see {MANIFEST}"
    shards = [shard.manifest for shard in arm.shards]
    if any(shard.machine != manifest.machine for shard in shards):
        yield f"its pooled runs had different hardware; see the {MANIFEST} of each"
    if len({(shard.version, shard.commit) for shard in shards}) > 1:
        yield f"its pooled runs had different versions of Redraft; see the {MANIFEST} of each"
    if settings.max_cost and any(re.match(r"\S*(_price|gpu_count) ", what) for what in changes):
        yield "its prices changed during the run, and with them what --max-cost allowed"
    if (serving := manifest.origin.serving) and "probes" in serving.waived_checks:
        yield "its server was allowed to fail its probes"
    if changed := [what for what in changes if what.startswith("serve.")]:
        yield f"its server changed during the run: {'; '.join(changed)}"


def task_warnings(arm: Arm) -> Iterator[str]:
    """About its tasks and their grading, including its family's own warnings."""
    yield from (f"{task.id} has a known leak: {task.leak}" for task in arm.by_task if task.leak)
    if shown := sum(task.feedback_is_grade for task in arm.by_task):
        tasks = counted(shown, "task")
        if arm.control:  # Its agent gets no feedback, but the feedback still selects.
            yield f"the graded score selects the submission on {tasks}, so the best one counts"
        else:
            yield f"the agent sees the graded score on {tasks}, so its best submission counts"
    yield from arm.own.warnings
    if broken := sum(grade.status == JUDGE_ERROR for grade in arm.grades):
        usual = f"a checker crashed, timed out or was misread on {counted(broken, 'submission')}"
        yield arm.own.grader_warning or usual


def _scorers(arm: Arm) -> Iterator[str]:
    """Faults of the scorers of tasks that skipped admission, and so were tried during the run."""
    for task, results in arm.by_task.items():
        found = [r.grade.details for result in results for r in result.rounds if r.grade]
        if fault := next((each[SCORER_FAULT] for each in found if SCORER_FAULT in each), None):
            yield f"the scores of {task.id} mean nothing: {fault.removesuffix('.')}"
        elif (floor := max((each.get(FLOOR, 0) for each in found), default=0)) >= 1:
            yield f"rubbish scores {floor:.1f} on {task.id}"


def _incomplete(arm: Arm) -> Iterator[str]:
    """Prompts that were truncated, and replies that were cut off."""
    for name, count in sorted(arm.tallies.items()):
        if (role := name.removeprefix(TRUNCATED)) != name:
            then = "compacted" if arm.settings.compact_at else "counted as full (see --compact-at)"
            context = f" and the context was {then}" if role == AGENT else ""
            yield (
                f"the server silently truncated {counted(count, 'prompt')} of the {role}, so "
                f"those replies were not used{context}. Give the server a longer context"
            )
        elif name == CUT_OFF + AGENT:
            yield f"{counted(count, 'lesson')} cut off and not used; raise --max-output-tokens"
        elif (role := name.removeprefix(CUT_OFF)) != name:
            limit = "--review-tokens" if role == REVIEWER else "its max_output_tokens"
            yield f"{counted(count, 'reply')} of the {role} cut off and not used; raise {limit}"
