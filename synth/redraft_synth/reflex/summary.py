"""What mining found, in words."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from redraft_core.files import LIBRARY
from redraft_core.library import SkillCard
from redraft_synth.reflex.mining import Funnel


def describe_skills(
    cards: Sequence[SkillCard], funnels: Mapping[str, Funnel], folder: Path
) -> Iterator[str]:
    for card in cards:
        funnel = funnels[card.env_id]
        yield (
            f"{card.env_id}: {funnel.passed} of {funnel.rollouts} episodes passed; the analyzer "
            f"disputed {funnel.disputed} of {funnel.labelled}; {len(funnel.pairs)} pairs from "
            f"{funnel.tasks_with_pairs} tasks; {funnel.recurring} of {funnel.rules} rules recur."
        )
        if funnel.note:
            yield f"  Not mined: {funnel.note}."
        for each in card.evidence:
            low, high = each.interval
            yield f"  {'Kept' if each.kept else 'Dropped'}: {' '.join(each.skill.split())}"
            yield (
                f"    {each.without_skill:.1f} to {each.with_skill:.1f}, {each.gain:+z.1f} (95%: "
                f"{low:z.1f} to {high:z.1f}; {len(each.measured_on)} other tasks, "
                f"{each.episodes} episodes a side, by {', '.join(each.policies)})"
            )
    yield f"Skills kept in {folder / LIBRARY}: {sum(len(card.skills) for card in cards)}."
    for label in {card.stand_in for card in cards if card.stand_in}:
        yield f"Made with a {label}: this shows the plumbing, and is no result."
