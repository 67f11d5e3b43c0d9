"""What mining found, in words."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from redraft_core.base.console import counted
from redraft_core.base.files import LIBRARY
from redraft_core.store.library import SkillCard
from redraft_synth.reflex.mining import MiningStats
from redraft_tasks.families.tools.settings import noise_in_words


def describe_skills(
    cards: Sequence[SkillCard], all_stats: Mapping[str, MiningStats], folder: Path
) -> Iterator[str]:
    for card in cards:
        stats = all_stats[card.env_id]
        yield (
            f"{card.env_id}: {stats.passed} of {counted(stats.episodes, 'episode')} passed. "
            f"Tasks with both outcomes: {stats.tasks_with_pairs}."
        )
        if stats.note:
            yield f"  Not mined: {stats.note}."
        else:
            yield (
                f"  The analyzer disputed {stats.disputed} of {counted(stats.labelled, 'label')}. "
                f"From {counted(len(stats.pairs), 'pair')} it wrote "
                f"{counted(stats.rules, 'rule')}. Recurring: {stats.recurring}."
            )
        for each in card.evidence:
            (low, high), tasks = each.interval, counted(len(each.measured_on), "other task")
            outcome = "Kept" if each.kept else f"Dropped, with no clear gain on {tasks}"
            yield f"  {outcome}: {' '.join(each.skill.split())}"
            failed = f", without {counted(each.failed, 'pair')} that failed" if each.failed else ""
            yield (
                f"    {each.without_skill:.1f} without, {each.with_skill:.1f} with: "
                f"{each.gain:+z.1f} (95%: {low:z.1f} to {high:z.1f}; {tasks}, "
                f"{counted(each.episodes, 'episode')} a side, by {', '.join(each.policies)})"
                f"{failed}"
            )
    for noise in {noise_in_words(each.noise) for card in cards for each in card.evidence}:
        yield f"The gains hold under this noise: {noise}."
    yield f"Skills kept in {folder / LIBRARY}: {sum(len(card.skills) for card in cards)}."
    for label in {card.stand_in for card in cards if card.stand_in}:
        yield f"Made with a {label}: this shows the plumbing, and is no result."
