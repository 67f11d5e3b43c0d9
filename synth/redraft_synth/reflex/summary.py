"""What mining found, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from redraft_core.base.console import counted
from redraft_core.base.files import LIBRARY
from redraft_core.base.intervals import ENOUGH_SOURCES, difference_interval, gap_span
from redraft_core.store.library import Evidence, SkillCard
from redraft_synth.reflex.mining import MiningStats
from redraft_tasks.contamination.tool_benchmarks import describe_checked
from redraft_tasks.families.tools.settings import noise_in_words


def describe_skills(
    cards: Sequence[SkillCard], all_stats: Mapping[str, MiningStats], folder: Path
) -> Iterator[str]:
    for card in cards:
        yield from _environment(card, all_stats[card.env_id])
    yield from _mean_gain(cards)
    for noise in {noise_in_words(each.noise) for card in cards for each in card.evidence}:
        yield f"The gains hold under this noise: {noise}."
    without = defaultdict(list)
    for card in (card for card in cards if card.why_empty):
        without[card.why_empty].append(card.env_id)
    for why, names in without.items():
        yield f"No skill for {', '.join(names)}. {why}"
    yield from (describe_checked(card.decontamination) for card in cards[:1])
    yield f"Skills kept in {folder / LIBRARY}: {sum(len(card.skills) for card in cards)}."
    if unproven := sum(len(card.unproven) for card in cards):
        yield f"Of these, not shown to help, and listed there as `unproven`: {unproven}."
    for label in {card.stand_in for card in cards if card.stand_in}:
        yield f"Made with a {label}: this shows the plumbing, and is no result."


def _environment(card: SkillCard, stats: MiningStats) -> Iterator[str]:
    yield (
        f"{card.env_id}: {stats.passed} of {counted(stats.episodes, 'episode')} passed. "
        f"Tasks with both outcomes: {stats.tasks_with_pairs}."
    )
    for name, match in list(stats.left_out.items())[-1:]:
        yield (
            f"  Tasks and skills left out for matching a benchmark: {len(stats.left_out)}. "
            f"{name[:60]!r} matches {match}."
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
        yield from _measured(each)
    for skill in card.skills:
        if skill not in (each.skill for each in card.evidence):
            yield f"  Kept, and not measured: {' '.join(skill.split())}"


def _measured(each: Evidence) -> Iterator[str]:
    tasks = counted(len(each.measured_on), "other task")
    because = {"unclear": f", with no clear gain on {tasks}", "harms": ", as it clearly harms"}
    outcome = ("Kept" if each.kept else "Dropped") + because.get(str(each.verdict), "")
    yield f"  {outcome}: {' '.join(each.skill.split())}"
    failed = f", without {counted(each.failed, 'pair')} that failed" if each.failed else ""
    yield (
        f"    {each.without_skill:.1f} without, {each.with_skill:.1f} with: "
        f"{each.gain:+z.1f} (95%: {gap_span(each.interval)}; {tasks}, "
        f"{counted(each.episodes, 'episode')} a side, by {', '.join(each.policies)})"
        f"{failed}"
    )


def _mean_gain(cards: Sequence[SkillCard]) -> Iterator[str]:
    """It can be clear where no single gain is. Dropped skills count, so no choice inflates it."""
    gains = [fmean(each.gain for each in card.evidence) for card in cards if card.evidence]
    if len(gains) >= ENOUGH_SOURCES:
        yield (
            f"A measured skill, kept or not, gains {fmean(gains):+z.1f} on average "
            f"(95%: {gap_span(difference_interval(gains))}; {len(gains)} environments)."
        )
