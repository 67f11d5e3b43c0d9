from types import SimpleNamespace

from mlebench.utils import read_csv

THRESHOLDS = {"gold": 0.25, "silver": 0.5, "bronze": 1, "median": 2}


def grade_csv(path, competition):
    try:
        score = competition.grader.grade_fn(read_csv(path), read_csv(competition.answers))
    except (ValueError, IndexError):
        return SimpleNamespace(to_dict=lambda: {"score": None})
    reached = next((rank for rank, most in THRESHOLDS.items() if score <= most), None)
    report = {"score": score, "is_lower_better": True, "above_median": bool(reached)}
    report["any_medal"] = reached in ("gold", "silver", "bronze")
    for rank, most in THRESHOLDS.items():
        report |= {f"{rank}_medal": rank == reached, f"{rank}_threshold": most}
    return SimpleNamespace(to_dict=lambda: report)
