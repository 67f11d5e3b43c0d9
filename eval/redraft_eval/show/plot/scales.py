"""Where a value lies along an axis, and which values the axis names."""

import math
from collections.abc import Sequence
from typing import NamedTuple

MOST_BUDGETS = 12
"""Up to this many, each round budget has a tick."""
_MARGIN = 0.05


class Scale(NamedTuple):
    low: float
    high: float
    ticks: Sequence[float]
    is_logarithmic: bool = False

    def share(self, value: float) -> float:
        """0 at the axis's start, and 1 at its end."""
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def for_scores(values: Sequence[float]) -> Scale:
    low = 10 * math.floor(min(values) / 10)
    high = max(10 * math.ceil(max(values) / 10), low + 10)
    return Scale(low, high, _round_numbers(low, high, 5, (1, 2, 2.5, 5)))


def for_budgets(budgets: Sequence[float], is_logarithmic: bool) -> Scale:
    low, high = min(budgets), max(budgets)
    if is_logarithmic:
        scale = _logarithmic(low, high)
    else:
        margin = _MARGIN * (high - low) or 1
        scale = Scale(low - margin, high + margin, sorted({low, *_round_numbers(low, high, 8)}))
    return scale._replace(ticks=budgets) if len(budgets) <= MOST_BUDGETS else scale


def for_amounts(values: Sequence[float], is_logarithmic: bool) -> Scale:
    if is_logarithmic:
        return _logarithmic(min(values), max(values))
    high = (1 + _MARGIN) * max(values)
    return Scale(0, high, _round_numbers(0, high, 4))


def short(value: float) -> str:
    """Such as 2.5k for 2,500."""
    for size, letter in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def _logarithmic(least: float, most: float) -> Scale:
    margin = (most / least) ** _MARGIN
    low, high = least / margin, most * margin
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    digits = (1, 3) if most < 300 * least else (1,)
    ticks = (digit * 10.0**power for power in powers for digit in digits)
    return Scale(low, high, [tick for tick in ticks if low <= tick <= high], is_logarithmic=True)


def _round_numbers(
    low: float, high: float, most_steps: int, digits: Sequence[float] = (1, 2, 5)
) -> list[float]:
    if low == high:
        return [low]
    least = (high - low) / most_steps
    power = 10.0 ** math.floor(math.log10(least))
    step = next(digit * power for digit in (*digits, 10, 20) if digit * power >= least)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
