"""What mining found, in words."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from redraft_core.base.console import counted
from redraft_core.base.files import LIBRARY
from redraft_core.store.library import SkillCard
from redraft_synth.reflex.mining import Funnel
from redraft_tasks.families.tools.settings import noise_in_words


def describe_skills(
    cards: Sequence[SkillCard], funnels: Mapping[str, Funnel], folder: Path
) -> Iterator[str]:
    for card in cards:
        funnel = funnels[card.env_id]
        yield (
            f"{card.env_id}: {funnel.passed} of {counted(funnel.episodes, 'episode')} passed. "
            f"Tasks with both outcomes: {funnel.tasks_with_pairs}."
        )
        yield (
            f"  Not mined: {funnel.note}."
            if funnel.note
            else f"  The analyzer disputed {funnel.disputed} of "
            f"{counted(funnel.labelled, 'label')}. "
            f"From {counted(len(funnel.pairs), 'pair')} it wrote {counted(funnel.rules, 'rule')}. "
            f"Recurring: {funnel.recurring}."
        )
        for each in card.evidence:
            (low, high), tasks = each.interval, counted(len(each.measured_on), "other task")
            fate = "Kept" if each.kept else f"Dropped, with no clear gain on {tasks}"
            yield f"  {fate}: {' '.join(each.skill.split())}"
            yield (
                f"    {each.without_skill:.1f} without, {each.with_skill:.1f} with: "
                f"{each.gain:+z.1f} (95%: {low:z.1f} to {high:z.1f}; {tasks}, "
                f"{counted(each.episodes, 'episode')} a side, by {', '.join(each.policies)})"
                + f", without {counted(each.failed, 'pair')} that failed"
                * bool(each.failed)
            )
    for noise in {noise_in_words(each.noise) for card in cards for each in card.evidence}:
        yield f"The gains hold under this noise: {noise}."
    yield f"Skills kept in {folder / LIBRARY}: {sum(len(card.skills) for card in cards)}."
    for label in {card.stand_in for card in cards if card.stand_in}:
        yield f"Made with a {label}: this shows the plumbing, and is no result."
