"""What the run of one problem or question has used."""

from pathlib import Path
from typing import Any

from redraft_core.base.console import counted
from redraft_core.store.spent import total
from redraft_eval.analysis.arms import read_arms


def cost_of(run: Path) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Keys for --json, and labelled lines. They also say if the model was a stand-in."""
    (arm,) = read_arms([run])
    results = list(filter(None, arm.every_case.values()))
    spent = total(part for result in results for part in result.spent)
    rounds, cost = sum(len(result.rounds) for result in results), arm.run_prices.of(spent)
    used = [
        counted(rounds, "round"),
        spent.tokens and counted(spent.tokens, "token"),
        f"{spent.seconds / 60:.1f} min" if spent.seconds >= 60 else f"{spent.seconds:.1f} s",
        cost and f"{cost:.4g} at your prices",
    ]
    stand_in = arm.manifest.origin.stand_in
    lines = [("Cost", ", ".join(part for part in used if isinstance(part, str)))]
    facts = {"rounds": rounds, "tokens": spent.tokens, "cost": cost, "stand_in": stand_in}
    return facts, lines + ([("Stand-in", stand_in)] if stand_in else [])
