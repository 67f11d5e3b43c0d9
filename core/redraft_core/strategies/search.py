"""Plays a case as a tree. Like the loop, it keeps no state but the record."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from random import Random

from redraft_core.base.errors import Failure, UsageError
from redraft_core.costs.spending import CapReached
from redraft_core.loop.loop import Loop
from redraft_core.loop.stopping import StoppingRule
from redraft_core.loop.task import Fork
from redraft_core.sandbox.base import remove
from redraft_core.store.events import OVERFLOW, ROUNDS_SPENT, Ended, Extended
from redraft_core.store.record import BranchRecord
from redraft_core.store.trajectory import Trajectory
from redraft_core.strategies.branch import BranchLoop
from redraft_core.strategies.machine import Machine
from redraft_core.strategies.paths import Paths
from redraft_core.strategies.trees import Node, Tree

BRANCHES = "branches"
"""The folder of a case that holds its branches' files."""
PATHS_KEPT = 64
"""Beyond one for each parallel chain."""


@dataclass
class Search:
    case: Loop
    tree: Tree
    at_once: int

    def __post_init__(self) -> None:
        # All this follows from the record. It is kept so that a round need not read all the others.
        state = self.case.state
        self._paths = Paths(state, PATHS_KEPT + (self.case.settings.width or 0))
        self._under_way, self._nodes, self._removed = list(state.branches), list[Node](), set[int]()

    async def run(self) -> None:
        record, state, settings = self.case.record, self.case.state, self.case.settings
        with record.kept_open():
            if state.ending in (None, ROUNDS_SPENT) and state.budget < settings.budget:
                record.append(Extended(settings.budget))
            while state.ending is None:
                try:
                    await self._step()
                finally:  # The branches have timed their own steps.
                    record.clock.start(settings.seconds - state.seconds)

    async def _step(self) -> None:
        state, branches = self.case.state, self.case.state.branches
        self._under_way = [n for n in self._under_way if _is_under_way(branches[n].own)]
        if self._under_way:
            await self._play([await self._branch(n, branches[n].parent) for n in self._under_way])
        elif self._must_count_without_a_candidate(number := state.round_number):
            await (await self._branch(number, branches[number].parent)).end_without_a_candidate()
        elif reason := self._ending():
            self.case.record.append(Ended(reason))
        else:
            await self._open_next()

    def _must_count_without_a_candidate(self, number: int) -> bool:
        """As in a chain, a round that a limit cut short is no round, unless a later one counts."""
        branches = self.case.state.branches
        later = (branches[n].own for n in takewhile(lambda n: n >= number, reversed(branches)))
        return any(own.rounds or own.ending == OVERFLOW for own in later)

    def _ending(self) -> str | None:
        state = self.case.state
        newest = state.rounds[len(self._nodes) :]  # The others have been through here.
        if any(ended.feedback.stop for ended in newest) and not self.case.is_blind:
            return "accepted"
        if state.rounds and self._overflowed_at_once(1):  # The brief itself is too long.
            return OVERFLOW
        if cut_short := state.branches.get(state.round_number):
            return cut_short.own.ending
        return ROUNDS_SPENT if len(state.rounds) >= state.budget else self.case.budget.ending()

    async def _open_next(self) -> None:
        """As many rounds as need nothing from each other, and as the budget has room for."""
        case, state, nodes = self.case, self.case.state, self._nodes
        self._add_nodes()
        for number in self.tree.dead_ends(nodes) - self._removed:
            self._removed.add(number)
            if (folder := self._folder(number)).exists():
                await asyncio.to_thread(remove, folder)
        most = min(self.at_once, self.tree.independent(len(nodes)), state.budget - len(nodes))
        for number in range(len(nodes) + 1, len(nodes) + 1 + case.budget.rounds_at_once(most)):
            dice = Random(f"{case.task.info.id} {case.seed} {number}")
            parent = self.tree.parent(nodes, number, dice)
            others = state.branches.values() if self.tree.tells_of_siblings else ()
            siblings = [each for each in others if each.parent == parent]
            branch = await self._branch(number, parent)
            await branch.open(parent, siblings)
            self._under_way.append(number)

    async def _play(self, branches: Sequence[BranchLoop]) -> None:
        """They work side by side. Once all have handed in, each is measured alone, in order.

        One that fails stops none of the others, since their calls are being paid for.
        """
        machine = Machine(self.case.settings.seconds - self.case.state.seconds)
        handed_in = [branch.has_handed_in for branch in branches]
        tasks = [
            asyncio.create_task(branch.play(partial(machine.turn, handed_in[:at])))
            for at, branch in enumerate(branches)
        ]
        try:
            for each in handed_in:
                await each.wait()
            for branch, task in zip(branches, tasks, strict=True):
                branch.may_be_measured.set()
                with suppress(Failure, CapReached):
                    await task
            for task in tasks:
                task.result()  # Raises the first failure.
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _branch(self, number: int, parent: int | None) -> BranchLoop:
        case, ancestors = self.case, self._paths.to(parent)
        record, depth = BranchRecord(case.record, number, ancestors), ancestors.round_number
        budget = depth - 1 + self.tree.rounds_left(number, case.state.budget)
        if number in case.state.branches:  # It keeps what it was told, though the case may grow.
            budget = record.trajectory.budget
        own: dict[str, object] = dict.fromkeys(StoppingRule.model_fields)
        own["rounds"] = (budget,)
        if number > (case.settings.width or 1):
            own["baseline_first"] = False
        branch = BranchLoop(
            task=case.task,
            models=case.models,
            settings=case.settings.model_copy(update=own),
            record=record,
            strategy=case.strategy,
            prices=case.prices,
            skills=case.skills,
            seed=case.seed,
            depth=depth,
        )
        draft = case.state.branches[parent].draft if parent else number
        folder = self._folder(number if self.tree.forks else draft)
        source = self._folder(parent) if parent and self.tree.forks else None
        await branch.episode.restore(Fork(folder, source, depth, case.episode))
        return branch

    def _folder(self, number: int) -> Path:
        folder = self.case.record.folder / BRANCHES / str(number)
        if link := next(filter(Path.is_symlink, (folder, folder.parent)), None):
            raise UsageError(f"{link} is a link. Link the run's whole folder instead.")
        return folder

    def _add_nodes(self) -> None:
        state, nodes = self.case.state, self._nodes
        for number, ended in enumerate(state.rounds[len(nodes) :], len(nodes) + 1):
            parent, own = state.branches[number].parent, state.branches[number].own
            nodes.append(Node(parent, ended.feedback.rank, own.ending == OVERFLOW))
            if parent and self._overflowed_at_once(number):
                nodes[parent - 1] = nodes[parent - 1]._replace(is_full=True)

    def _overflowed_at_once(self, number: int) -> bool:
        own = self.case.state.branches[number].own
        return own.ending == OVERFLOW and not own.counted_calls


def _is_under_way(own: Trajectory) -> bool:
    return bool(own.unanswered) or not (own.rounds or own.ending)
