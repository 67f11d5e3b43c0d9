"""HLE's calibration error."""

from collections.abc import Sequence

BIN_SIZE = 100


def calibration_errors(
    confidences: Sequence[float], correct: Sequence[bool]
) -> tuple[float, float | None]:
    """In points: over all bins, and as the official code has it, without the most confident one."""
    import numpy as np

    stated, right = np.array(confidences) / 100, np.array(correct, dtype=float)
    order = np.argsort(stated)  # The official sort, on which the bins of tied confidences depend.
    bins = np.split(order, range(BIN_SIZE, len(order) - BIN_SIZE + 1, BIN_SIZE))
    squares = [len(b) / len(order) * (stated[b].mean() - right[b].mean()) ** 2 for b in bins]
    official = 100 * float(sum(squares[:-1])) ** 0.5 if len(bins) > 1 else None
    return 100 * float(sum(squares)) ** 0.5, official
