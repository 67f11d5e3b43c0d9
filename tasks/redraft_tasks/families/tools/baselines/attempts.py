"""A case of several episodes, each on a fresh environment. The agent learns only pass or fail."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from redraft_core.loop.task import Episode, Opening
from redraft_core.store.outcomes import JUDGE_ERROR, Effect, Feedback, Verdict
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.families.tools.baselines.prompts import PROMPTS


class Attempts(Episode):
    """Only one episode is open at a time, since those on a shared server take turns."""

    def __init__(self, episode_for: Callable[[int], Episode]) -> None:
        self._episode_for = episode_for
        self._open: dict[int, Episode] = {}
        self._verdicts: dict[int, Verdict] = {}
        self.attach(Trajectory(), 0)

    def attach(self, trajectory: Trajectory, seed: int) -> None:
        self._trajectory, self._seed = trajectory, seed

    async def opening(self) -> Opening | None:
        return await (await self._attempt()).opening()

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | tuple[str, Effect]:
        return await (await self._attempt()).call(tool, arguments)

    async def user_reply(self, words: str) -> str | None:
        return await (await self._attempt()).user_reply(words)

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        return await (await self._attempt()).unsubmitted_work(last_words)

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        verdict = await self.grade(round_number, candidate)
        if verdict.status == JUDGE_ERROR:
            # It outranks the failed attempts, so that the case counts as unverified.
            return Feedback(PROMPTS("unverified"), rank=1, stop=True)
        has_passed = verdict.score == 100
        return Feedback(PROMPTS("passed" if has_passed else "failed"), verdict.score, has_passed)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        if round_number not in self._verdicts:
            episode = await self._attempt(round_number)
            self._verdicts[round_number] = await episode.grade(round_number, candidate)
        return self._verdicts[round_number]

    def counters(self) -> dict[str, int]:
        begun = range(1, max(1, len(self._trajectory.contexts)) + 1)
        return sum((Counter(self._attached(number).counters()) for number in begun), Counter())

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()

    async def _attempt(self, number: int | None = None) -> Episode:
        """By default, the one under way."""
        number = number or self._trajectory.round_number
        if number not in self._open:
            await self.close()
            self._open[number] = self._attached(number)
        return self._open[number]

    def _attached(self, number: int) -> Episode:
        episode, state = self._episode_for(number), self._trajectory
        if number < len(state.contexts):  # The case's own actions are the latest attempt's.
            turns = state.contexts[number - 1]
            state = Trajectory(contexts=[turns], actions=[t.action for t in turns if t.action])
        episode.attach(state, self._seed)
        return episode
