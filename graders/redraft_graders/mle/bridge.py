"""Runs under the Python of the user's `mlebench`, and writes its answer to answer.json.

bridge.py describe|prepare|grade DATA_FOLDER ARGUMENT...
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

from mlebench import data, grade, utils
from mlebench.registry import registry


def describe(competition: Any) -> dict[str, Any]:
    leaderboard = data.get_leaderboard(competition)
    has_scores = "score" in leaderboard.columns and len(leaderboard) > 0
    description = competition.public_dir / "description.md"  # Written last.
    return {
        "id": competition.id,
        "metric": competition.grader.name,
        "is_lower_better": competition.grader.is_lower_better(leaderboard) if has_scores else None,
        "is_prepared": data.is_dataset_prepared(competition) and description.is_file(),
        "public": str(competition.public_dir),
        "answers": str(competition.answers),
        "sample": str(competition.sample_submission),
        "leaderboard": str(competition.leaderboard),
    }


def grade_file(competition: Any, path: Path) -> dict[str, Any]:
    """The official report, or else the reason for having no score, which that report omits."""
    report = grade.grade_csv(path, competition).to_dict()
    if report["score"] is not None and math.isfinite(report["score"]):
        return {"report": report}
    answers = utils.load_answers(competition.answers)
    try:
        competition.grader.grade_fn(utils.read_csv(path), answers)
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        if complaint := grader_fault(competition, answers):
            raise RuntimeError(complaint) from error
        return {"reason": str(error)}
    return {"reason": "the metric is not a finite number"}


def grader_fault(competition: Any, answers: Any) -> str | None:
    """A grader that is incompatible with its libraries would otherwise call every file invalid."""
    try:
        competition.grader.grade_fn(utils.read_csv(competition.sample_submission), answers)
    except (TypeError, AttributeError) as error:
        return f"it needs pandas<3 and scikit-learn<1.11, and fails on its own sample: {error}"
    except Exception:  # Some samples are not valid submissions.
        pass
    return None


def main(action: str, folder: str, *arguments: str) -> Any:
    find = registry.set_data_dir(Path(folder)).get_competition
    if action == "describe":
        known = registry.list_competition_ids()
        return [describe(find(name)) for name in arguments if name in known]
    if action == "prepare":
        return data.download_and_prepare_dataset(find(arguments[0]), keep_raw=False)
    return grade_file(find(arguments[0]), Path(arguments[1]))


if __name__ == "__main__":
    try:
        Path("answer.json").write_text(json.dumps(main(*sys.argv[1:])))
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
