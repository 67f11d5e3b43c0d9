"""Remembers the chains that lead to a tree's rounds, so that no round replays all before it."""

from redraft_core.store.trajectory import Trajectory


class Paths:
    def __init__(self, tree: Trajectory, most: int) -> None:
        self._tree, self._most = tree, most
        self._known: dict[int, Trajectory] = {}
        """By round, with the one that was used longest ago first."""

    def to(self, number: int | None) -> Trajectory:
        """As `Trajectory.path`, for a round that gets no more events. It must not be changed."""
        if not number:
            return Trajectory()
        missing, at = [], number
        while at and at not in self._known:
            missing.append(branch := self._tree.branches[at])
            at = branch.parent or 0
        chain = self._known[at] if at else Trajectory()
        if missing:
            chain = chain.continued(event for each in reversed(missing) for event in each.events)
        self._known.pop(number, None)
        self._known[number] = chain
        if len(self._known) > self._most:
            del self._known[next(iter(self._known))]
        return chain
