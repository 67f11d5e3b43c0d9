"""Finds the skills that a mined library holds for tool tasks."""

from collections.abc import Sequence
from pathlib import Path

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.store.library import Library
from redraft_tasks.families.tools.task import ToolTask


def skills_for(tasks: Sequence[ToolTask], path: Path) -> dict[str, Sequence[str]]:
    """The skills by environment. Raises UsageError if no environment has any."""
    library = Library(path)
    cards = {t.environment: library.card(t.environment, t.folder.spec.class_name) for t in tasks}
    skills: dict[str, Sequence[str]] = {name: c.skills if c else () for name, c in cards.items()}
    lacking = ", ".join(sorted(name for name, own in skills.items() if not own)[:10])
    if not any(skills.values()):
        why = "kept no skill" if any(cards.values()) else "has no entry"
        causes = dict.fromkeys(c.why_empty for c in cards.values() if c and c.why_empty)
        raise UsageError("\n".join([f"{path} {why} for these environments: {lacking}.", *causes]))
    if lacking:
        notify(f"Note: {path} has no skill for {lacking}.")
    if unproven := sum(len(card.unproven) for card in cards.values() if card):
        total = sum(map(len, skills.values()))
        notify(f"Note: {unproven} of these {total} skills were not shown to help.")
    return skills
