"""Tells a gain from luck."""

from statistics import median

from msgspec import Struct, field

from redraft_tasks.families.repository.stored import Spec, noise_of

FALSE_GAINS = 0.02
"""The highest chance that a change of nothing passes the test."""


class Comparison(Struct):
    """The start and a candidate, measured in turns."""

    start: list[float] = []
    candidate: list[float] = []
    error: str | None = None
    """Why the candidate could not be measured."""
    log: str = ""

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
    """A candidate's measurements at the end. Those by which it was chosen are not among them."""

    run: Comparison = field(default_factory=Comparison)
    holdout: Comparison | None = None
    is_done: bool = False

    def is_gain(self, spec: Spec) -> bool:
        comparisons = filter(None, [self.run, self.holdout])
        return self.is_done and all(each.is_gain(spec) for each in comparisons)
