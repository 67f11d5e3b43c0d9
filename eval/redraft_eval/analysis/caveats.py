"""What would make a run's score mislead, whatever its track."""

import re
from collections.abc import Iterator

from redraft_core.base.console import counted
from redraft_core.chat.roles import AGENT, REVIEWER
from redraft_core.models.origin import shared_sources
from redraft_core.store.record import CUT_OFF, TRUNCATED
from redraft_core.store.run import MANIFEST
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.harness import is_harness
from redraft_eval.analysis.research import is_research
from redraft_tasks.families.research.scoring import is_loosely_matched
from redraft_tasks.family import COMPETITION, FLOOR, SCORER_FAULT


def warnings(arm: Arm) -> Iterator[str]:
    manifest, settings = arm.manifest, arm.settings
    changes = [what for change in manifest.changes for what in change.what]
    if arm.budget < manifest.budget:
        yield f"shown at a budget of {arm.budget}, as that of {manifest.budget} is unfinished"
    elif manifest.earlier_budgets:
        yield f"extended from a budget of {counted(manifest.earlier_budgets[0], 'round')}"
    smaller = [r for case, r in arm.every_case.items() if r and case.budget < arm.planned[0].budget]
    if failed := sum(result.status == "failed" for result in smaller):
        yield f"{counted(failed, 'failed case')} of smaller budgets counted as 0 there"
    if seen := shared_sources(manifest.origin.trained_on, (c.task.source for c in arm.planned)):
        yield f"not held out: it was trained on tasks from {', '.join(seen[:5])}"
    if manifest.pending:
        yield "a regrade is pending, so these are the earlier grades; `redraft regrade` finishes it"
    if is_loosely_matched(manifest):
        yield "matched by a rule that takes 25 km for 2.5 km; `redraft regrade` corrects it"
    if arm.planned[0].task.family == COMPETITION:
        yield "the validation score that the agent states selects its submission, and is unchecked"
    if manifest.origin.is_learning:
        yield "not an evaluation: these are a training's episodes, and only some had any noise"
    runs_code = settings.code_interpreter or not (is_research(arm) or is_harness(arm))
    if settings.backend == "none" and runs_code:
        yield "ran without a sandbox, so candidates could reach the answers"
    if settings.network:
        yield "the agent's commands could use the network, and so look answers up"
    if settings.skills:
        how = "was given" if settings.skill_library else "could read"
        yield f"{how} the skills in {settings.skills}"
    if lost := arm.tallies()["interrupted_calls"]:
        yield f"stopping the run cost the agent the results of {counted(lost, 'tool call')}"
    yield from _incomplete(arm)
    yield from _scorers(arm)
    if any(what.startswith("machine.") for what in changes):
        yield f"the run moved to other hardware; see {MANIFEST}"
    if any(what.startswith(("commit ", "version ")) for what in changes):
        yield f"Redraft's own code changed during the run; see {MANIFEST}"
    if settings.max_cost and any(re.match(r"\S*(_price|gpu_count) ", what) for what in changes):
        yield "its prices changed during the run, and with them what --max-cost allowed"
    if (serving := manifest.origin.serving) and "probes" in serving.waived_checks:
        yield "its server was allowed to fail its probes"
    if changed := [what for what in changes if what.startswith("serve.")]:
        yield f"its server changed during the run: {'; '.join(changed)}"


def _scorers(arm: Arm) -> Iterator[str]:
    """What the trials of tasks that skipped admission found."""
    for task, results in arm.by_task.items():
        found = [r.grade.details for result in results for r in result.rounds if r.grade]
        if fault := next((each[SCORER_FAULT] for each in found if SCORER_FAULT in each), None):
            yield f"the scores of {task.id} mean nothing: {fault.removesuffix('.')}"
        elif (floor := max((each.get(FLOOR, 0) for each in found), default=0)) >= 1:
            yield f"rubbish scores {floor:.1f} on {task.id}"


def _incomplete(arm: Arm) -> Iterator[str]:
    """Prompts and replies that were not whole."""
    for name, count in sorted(arm.tallies().items()):
        if (role := name.removeprefix(TRUNCATED)) != name:
            then = "compacted" if arm.settings.compact_at else "counted as full (see --compact-at)"
            yield (
                f"the server silently truncated {counted(count, 'prompt')} of the {role}, so "
                f"those replies were not used{f' and the context was {then}' * (role == AGENT)}. "
                "Give the server a longer context"
            )
        elif (role := name.removeprefix(CUT_OFF)) != name:
            limit = "--review-tokens" if role == REVIEWER else "its max_output_tokens"
            yield f"{counted(count, 'reply')} of the {role} cut off and not used; raise {limit}"
