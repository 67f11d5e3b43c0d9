"""A case as whole contexts, each of which shows all that the agent saw before its replies."""

from dataclasses import dataclass, replace

from redraft_core.store.trajectory import Trajectory, Turn


@dataclass
class Context:
    turns: list[Turn]
    copied: int = 0
    """How many turns at its start were made in another context."""
    parent: int | None = None
    """In a tree, the position of the context that it goes on from."""


def contexts_of(state: Trajectory) -> list[Context]:
    """A round of a tree goes on in its parent's context if it can, and otherwise in a copy."""
    if not state.branches:
        return list(map(Context, state.contexts))
    found: list[Context] = []
    ends_in: dict[int | None, int] = {}
    for number, branch in sorted(state.branches.items()):
        first, *later = _last_contexts(state, number)
        # A child's own turns begin with the one that takes the place of its parent's feedback.
        copied = len(first) - len(branch.own.contexts[0]) + 1 if branch.parent else 0
        at, inherited = ends_in.get(branch.parent), [turn.message for turn in first[:copied]]
        if at is not None and [turn.message for turn in found[at].turns] == inherited:
            found[at].turns += first[copied:]
        elif copied < len(first) or not later:
            found.append(Context(first, copied, at))
            at = len(found) - 1
        for turns in later:
            found.append(Context(turns, parent=at))
            at = len(found) - 1
        if at is not None:
            ends_in[number] = at
    return found


def _last_contexts(tree: Trajectory, number: int) -> list[list[Turn]]:
    """Those that the round worked in, with rounds numbered as the case counts them."""
    line, count = tree.lineage(number), len(tree.branches[number].own.contexts)
    return [
        [replace(turn, round_number=line[min(turn.round_number, len(line)) - 1]) for turn in turns]
        for turns in tree.path(number).contexts[-count:]
    ]
