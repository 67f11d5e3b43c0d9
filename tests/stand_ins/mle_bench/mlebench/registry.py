from pathlib import Path
from types import SimpleNamespace

from redraft_tasks.families.competitions.lite import LITE


def mean_error(submission, answers):
    """By position, as some official graders go."""
    rows = zip(submission[1:], answers[1:], strict=True)
    return sum(abs(float(a[n]) - float(b[n])) for a, b in rows for n in (1, 2)) / 8


class Registry:
    def set_data_dir(self, folder):
        self.folder = folder
        return self

    def list_competition_ids(self):
        return LITE

    def get_competition(self, name):
        prepared = self.folder / name / "prepared"
        return SimpleNamespace(
            id=name,
            grader=SimpleNamespace(name="error", grade_fn=mean_error, is_lower_better=bool),
            public_dir=prepared / "public",
            sample_submission=prepared / "public" / "sample_submission.csv",
            answers=prepared / "private" / "test.csv",
            leaderboard=Path(__file__),
        )


registry = Registry()
