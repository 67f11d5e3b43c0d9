"""Plays a case as a tree. Like the loop, it keeps no state but the record."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from redraft_core.base.errors import UsageError
from redraft_core.loop.loop import Loop
from redraft_core.loop.stopping import StoppingRule
from redraft_core.loop.task import Fork
from redraft_core.sandbox.base import remove
from redraft_core.store.events import OVERFLOW, ROUNDS_SPENT, Ended, Extended
from redraft_core.store.record import BranchRecord
from redraft_core.strategies.branch import BranchLoop
from redraft_core.strategies.trees import Node, Tree

BRANCHES = "branches"
"""The folder of a case that holds its branches' files."""


@dataclass
class Search:
    case: Loop
    tree: Tree
    at_once: int
    _commands: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self) -> None:
        record, state, settings = self.case.record, self.case.state, self.case.settings
        with record.kept_open():
            if state.ending in (None, ROUNDS_SPENT) and state.budget < settings.budget:
                record.append(Extended(settings.budget))
            while state.ending is None:
                try:
                    branches = await self._under_way() or await self._open_next()
                    await _play(branches)
                finally:  # The branches have timed their own steps.
                    record.clock.start(settings.seconds - state.seconds)
                if reason := self._ending():
                    record.append(Ended(reason))

    def _ending(self) -> str | None:
        state = self.case.state
        if any(ended.feedback.stop for ended in state.rounds) and not self.case.is_blind:
            return "accepted"
        brief_is_too_long = 1 in state.branches and self._overflowed_at_once(1)
        if brief_is_too_long or self.tree.is_stuck(self._nodes()):
            return OVERFLOW
        return ROUNDS_SPENT if len(state.rounds) >= state.budget else self.case.budget.ending()

    async def _under_way(self) -> list[BranchLoop]:
        return [
            await self._branch(number, branch.parent)
            for number, branch in self.case.state.branches.items()
            if not branch.own.rounds or branch.own.unanswered
        ]

    async def _open_next(self) -> list[BranchLoop]:
        """As many rounds as need nothing from each other, and as the budget surely has room for."""
        if self._ending():
            return []
        case, state, nodes = self.case, self.case.state, self._nodes()
        for number in self.tree.dead_ends(nodes):
            if (folder := self._folder(number)).exists():
                await asyncio.to_thread(remove, folder)
        most = min(self.at_once, self.tree.independent(len(nodes)), state.budget - len(nodes))
        first, opened = state.round_number, []
        for number in range(first, first + case.budget.rounds_at_once(most)):
            dice = Random(f"{case.task.info.id} {case.seed} {number}")
            parent = self.tree.parent(nodes, number, dice)
            siblings = [each for each in state.branches.values() if each.parent == parent]
            opened.append(branch := await self._branch(number, parent))
            await branch.open(parent, siblings if self.tree.tells_of_siblings else [])
        return opened

    async def _branch(self, number: int, parent: int | None) -> BranchLoop:
        case, record = self.case, BranchRecord(self.case.record, number, parent)
        line = [*case.state.lineage(parent), number]
        budget = len(line) - 1 + self.tree.rounds_left(number, case.state.budget)
        if number in case.state.branches:  # It keeps what it was told, though the case may grow.
            budget = record.trajectory.budget
        own = dict.fromkeys(StoppingRule.model_fields) | {"rounds": (budget,)}
        branch = BranchLoop(
            *(case.task, case.models, case.settings.model_copy(update=own), record),
            *(case.strategy, case.prices, case.skills, case.seed),
            depth=len(line),
            commands=self._commands,
        )
        folder = self._folder(number if self.tree.forks else line[0])
        source = self._folder(parent) if parent and self.tree.forks else None
        await branch.episode.restore(Fork(folder, source, len(line), case.episode))
        return branch

    def _folder(self, number: int) -> Path:
        folder = self.case.record.folder / BRANCHES / str(number)
        if link := next(filter(Path.is_symlink, (folder, folder.parent)), None):
            raise UsageError(f"{link} is a link. Link the run's whole folder instead.")
        return folder

    def _nodes(self) -> list[Node]:
        state, nodes = self.case.state, list[Node]()
        too_long = {b.parent for n, b in state.branches.items() if self._overflowed_at_once(n)}
        for number, ended in enumerate(state.rounds, 1):
            branch = state.branches[number]
            is_full = branch.own.ending == OVERFLOW or number in too_long
            if branch.parent and not self.tree.forks:
                is_full |= nodes[branch.parent - 1].is_full
            nodes.append(Node(branch.parent, ended.feedback.rank, is_full))
        return nodes

    def _overflowed_at_once(self, number: int) -> bool:
        own = self.case.state.branches[number].own
        return own.ending == OVERFLOW and not own.counted_calls


async def _play(branches: Sequence[BranchLoop]) -> None:
    """They work side by side. Once all have handed in, each is measured alone, in order.

    A branch that fails cancels no call of the others, since those are being paid for.
    """
    tasks = [asyncio.create_task(branch.run()) for branch in branches]
    try:
        for branch in branches:
            await branch.has_handed_in.wait()
        for branch, task in zip(branches, tasks, strict=True):
            branch.may_be_measured.set()
            await task
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for branch in branches:
            await branch.episode.close()
