"""What the view shows of a run, for `watch --json`."""

from typing import Any

from redraft_eval.live import words
from redraft_eval.live.cases import FollowedCase
from redraft_eval.live.runs import FollowedRun


def facts(run: FollowedRun) -> dict[str, Any]:
    return {
        "run": run.folder,
        "state": run.state,
        "model": run.settings.model,
        "stand_in": run.manifest.origin.stand_in,
        **{"cases": len(run.cases), "done": run.done, "failed": len(run.failed)},
        **{"tokens": run.spent.tokens, "cost": run.cost},
        "grades": [
            {"track": each.track, "cases": each.cases}
            | ({"mean": each.mean} if run.family.has_rounds else {"passed": each.passed})
            for each in run.grades
        ],
        "followed": [_case(run, case) for case in (run.cases if run.has_one_task else run.at_work)],
    }


def _case(run: FollowedRun, case: FollowedCase) -> dict[str, Any]:
    best = case.rounds[case.best - 1] if case.best and run.family.has_rounds else None
    return {
        **{"track": case.case.task.track, "task": case.case.task.id, "seed": case.case.seed},
        **{"rounds": len(case.rounds), "budget": case.case.budget},
        "start": case.start and case.start.value,
        "best": best
        and {"round": case.best, "rank": best.rank, "metric": best.metric, "value": best.value},
        "doing": " ".join(filter(None, words.doing(run, case))) if case in run.at_work else None,
    }
