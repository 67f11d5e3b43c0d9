"""What each round budget scores, and what it costs."""

from statistics import fmean

from msgspec import Struct

from redraft_core.base.intervals import Interval
from redraft_core.chat.replies import Usage
from redraft_core.chat.roles import AGENT, JUDGE
from redraft_core.costs.prices import FREE, prices_for
from redraft_core.store.spent import Spent, total
from redraft_eval.analysis.arms import Arm, spent_by
from redraft_tasks.reports import mean_score


class Point(Struct):
    """Tokens, seconds and cost are totals over `cases`, without the judge's."""

    rounds: int
    score: float
    interval: Interval
    tokens: int | None
    seconds: float
    cost: float | None
    cases: int
    failed: int
    active: int
    """The cases that began this budget's last round."""
    best: float
    """The score if the candidate with the best grade had been selected."""


class Spending(Struct):
    """Totals over the cases that have ended, at all budgets, including the judge's."""

    usage: dict[str, Usage | None]
    """By role. None where an endpoint reported none."""
    searches: int
    costs: dict[str, float | None]
    """By role, and for `searches` and `gpus`."""
    prices: dict[str, float]
    """Those that apply, by the names of their settings."""
    unpriced: list[str]
    """The flags for the prices that are needed to complete `costs`."""


def curve(arm: Arm) -> list[Point]:
    if not arm.scores(arm.budget):
        return []
    return [_point(arm, rounds) for rounds in arm.budgets if arm.scores(rounds)]


def _point(arm: Arm, rounds: int) -> Point:
    results = [result for _, result in arm.stored_at(rounds)]
    spent = spent_by(results, rounds)
    return Point(
        rounds,
        *mean_score(arm.scores(rounds)),
        tokens=spent.tokens,
        seconds=round(spent.seconds, 3),
        # A model that Redraft serves has prices of 0, but its cost is unknown.
        cost=arm.run_prices.of(spent) or None,
        cases=len(results),
        failed=sum(result.is_lost(rounds) for result in results),
        active=sum(len(result.spent) >= rounds for result in results),
        best=fmean(arm.best_scores(rounds).values()),
    )


def spending(arm: Arm) -> Spending:
    results = list(filter(None, arm.every_case.values()))
    judging = [Spent(result.judging.usage) for result in results]
    spent = total([*(each for result in results for each in result.spent), *judging])
    order = sorted(spent.usage, key=lambda role: (role != AGENT, role == JUDGE, role))
    return Spending(
        usage={role: spent.usage[role] for role in order},
        searches=spent.searches,
        costs=arm.run_prices.parts(spent),
        prices=_prices(arm, order),
        unpriced=arm.run_prices.lacking(spent),
    )


def _prices(arm: Arm, roles: list[str]) -> dict[str, float]:
    settings, run_prices, prices = arm.settings, arm.run_prices, dict[str, float]()
    for role in roles:
        if (own := prices_for(settings, role)) and own != FREE:
            prefix = "" if role == AGENT else f"roles.{role}."
            names = [f"{prefix}{kind}_price" for kind in ("input", "cached", "output")]
            prices.update(zip(names, own, strict=True))
    if settings.search_price:
        prices["search_price"] = settings.search_price
    if settings.gpu_hour_price and run_prices.gpus:
        prices |= {"gpu_hour_price": settings.gpu_hour_price, "gpu_count": run_prices.gpus}
    return prices
