"""Tells a gain from luck."""

from collections.abc import Sequence
from statistics import median

from msgspec import Struct

from redraft_tasks.families.repository.stored import Spec

FALSE_GAINS = 0.02
"""The highest chance that a change of nothing passes the test."""


def noise_of(values: Sequence[float]) -> float:
    """A standard deviation that one disturbed run does not inflate."""
    middle = median(values)
    return 1.4826 * median(abs(value - middle) for value in values)


class Comparison(Struct):
    """The start and a candidate, measured in turns."""

    start: list[float] = []
    candidate: list[float] = []
    error: str | None = None
    """Why the candidate could not be measured."""

    @property
    def is_exact(self) -> bool:
        return len({*self.start}) == len({*self.candidate}) == 1

    @property
    def medians(self) -> tuple[float, float]:
        return median(self.start), median(self.candidate)

    def is_gain(self, spec: Spec) -> bool:
        if self.error or spec.gain(*self.medians) <= noise_of(self.start):
            return False
        if self.is_exact:
            return True
        from scipy.stats import mannwhitneyu

        side = "less" if spec.is_lower_better else "greater"
        return bool(
            mannwhitneyu(self.candidate, self.start, alternative=side).pvalue <= FALSE_GAINS
        )


class Confirmation(Struct):
    """The winner's measurements at the end. Those by which it was selected are not among them."""

    run: Comparison
    holdout: Comparison | None = None

    def is_gain(self, spec: Spec) -> bool:
        return self.run.is_gain(spec) and (not self.holdout or self.holdout.is_gain(spec))
