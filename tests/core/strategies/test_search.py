"""Strategies on the real loop and record, with a model that a test scripts."""

import asyncio
import re
from collections import Counter

import pytest

from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import ContextOverflow, Reply, Usage
from redraft_core.costs.spending import CapReached
from redraft_core.store.record import EVENTS, Record, replay
from redraft_core.store.spent import by_round, total
from redraft_core.strategies.choice import play
from redraft_tasks.settings import RunSettings
from running import loop_of
from support import NumberTask, block, calls, submit

TREES = [
    {"strategy": "parallel", "width": 3},
    {"strategy": "greedy", "width": 3},
    {"strategy": "adaptive"},
]
EVERY = [{}, *TREES, {"strategy": "reflexion"}]


class Agent:
    """Looks once in each round, and then hands in `ranks[N]` as its Nth candidate.

    A rank is followed by N, so that each candidate is unique.
    """

    def __init__(self, ranks=(), made=0, looks=True):
        self.ranks, self.made, self.looks = list(ranks), made, looks
        self.requests, self.waiting, self.most_waiting = [], 0, 0

    async def answer(self, request):
        self.requests.append(request)
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        await asyncio.sleep(0)
        self.waiting -= 1
        if not request.tools:
            return Reply(Message("assistant", f"lesson {self.made}"), Usage(100, 50))
        if self.looks and not request.messages[-1].content.startswith("saw"):
            return calls(("look", {"at": "x"}))
        self.made += 1
        rank = self.ranks[self.made - 1] if self.ranks else self.made
        return submit(f"{rank} {self.made}")


async def run(folder, model, at_once=1, task=None, seed=0, **settings):
    loop = loop_of(task or NumberTask(), {"agent": model}, RunSettings(**settings), Record(folder))
    loop.seed = seed
    await play(loop, at_once)
    return loop.state


def parents(state):
    return [branch.parent for _, branch in sorted(state.branches.items())]


def text_of(request):
    return "\n".join(
        m.content + "".join(c.arguments for c in m.tool_calls) for m in request.messages
    )


def candidates_in(request):
    return [int(n) for n in re.findall(r'"answer": "\S+ (\d+)"', text_of(request))]


@pytest.mark.parametrize("at_once", [1, 3])
async def test_parallel_chains_share_the_rounds_and_never_see_each_other(tmp_path, at_once):
    agent = Agent(looks=False)
    state = await run(tmp_path, agent, at_once, rounds=8, strategy="parallel", width=3)
    assert parents(state) == [None, None, None, 1, 2, 3, 4, 5]
    seen = [[], [], [], [1], [2], [3], [1, 4], [2, 5]]
    assert list(map(candidates_in, agent.requests)) == seen
    told = [re.search(r"over (\d) round", text_of(each))[1] for each in agent.requests[:3]]
    assert told == ["3", "3", "2"]
    assert agent.requests[5].messages[-1].content == "rank 3\nRounds left: 1."
    assert (state.ending, agent.most_waiting) == ("rounds_spent", at_once)


async def test_one_parallel_chain_is_asked_as_a_chain_is(tmp_path):
    chain, parallel, given = Agent([5, 1, 1, 7, 1]), Agent([5, 1, 1, 7, 1]), {"plateau": 2}
    await run(tmp_path / "a", chain, rounds=5, **given)
    await run(tmp_path / "b", parallel, rounds=5, strategy="parallel", width=1, **given)
    assert [r.messages for r in parallel.requests] == [r.messages for r in chain.requests]


async def test_greedy_drafts_apart_and_then_improves_the_best(tmp_path):
    agent = Agent([3, 7, 5, 6, 8, 1], looks=False)
    state = await run(tmp_path, agent, 8, rounds=6, strategy="greedy", width=3)
    assert parents(state) == [None, None, None, 2, 2, 5]
    assert list(map(candidates_in, agent.requests)) == [[], [], [], [2], [2], [2, 5]]
    assert agent.most_waiting == 3
    assert agent.requests[3].messages[-1].content == "rank 7\nRounds left: 3."
    second_try = agent.requests[4].messages[-1].content
    assert "-7 2\n+6 4\nIts feedback: rank 6" in second_try
    assert second_try.endswith("Try something else.\nRounds left: 2.")


async def test_reflexion_starts_afresh_with_its_lessons_and_pays_for_them(tmp_path):
    agent, task = Agent([4, "bad", 2], looks=False), NumberTask()
    state = await run(tmp_path, agent, task=task, rounds=3, strategy="reflexion", plateau=1)
    _, asked, _, _, last = agent.requests
    assert "4 1" in text_of(asked)
    assert "rank 4" in text_of(asked)
    assert (len(last.messages), candidates_in(last)) == (2, [])
    assert "Attempt 1, the best so far. Its feedback: rank 4\nYour note: lesson 1" in text_of(last)
    assert "Attempt 2. Its feedback: error in bad 2\nYour note: lesson 2" in text_of(last)
    assert (task.log, state.lessons) == (["reset"] * 2, ["lesson 1", "lesson 2"])
    assert [spent.tokens for spent in by_round(state)] == [15, 165, 165]
    assert not state.counters["plateau_hints"]


async def test_adaptive_follows_its_seed(tmp_path):
    trees = [
        parents(await run(tmp_path / str(n), Agent(), seed=seed, rounds=12, strategy="adaptive"))
        for n, seed in enumerate([0, 0, 1])
    ]
    assert trees[0] == trees[1] != trees[2]


@pytest.mark.parametrize("settings", TREES)
async def test_a_path_is_what_the_model_was_sent(tmp_path, settings):
    agent = Agent([3, "bad", 5, 1, "bad", 8, 2, 2, 9])
    await run(tmp_path, agent, 3, rounds=9, **settings)
    state = replay(tmp_path)[0]
    sent = [list(request.messages) for request in agent.requests]
    for number in range(1, 10):
        assert state.path(number).messages[:-2] in sent
        assert state.path(number).rounds == [state.rounds[n - 1] for n in state.lineage(number)]
    replies = [t for turns in state.contexts for t in turns if t.message.role == "assistant"]
    assert Counter(turn.round_number for turn in replies) == dict.fromkeys(range(1, 10), 2)
    assert [spent.tokens for spent in by_round(state)] == [30] * 9


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.parametrize("settings", EVERY[1:])
async def test_a_record_cut_anywhere_resumes_with_the_same_choices(tmp_path, settings, at_once):
    ranks = [3, "bad", 5, 1, "bad", 8, 2]

    async def finish(folder):
        made = [call.reply.message for _, call in replay(folder)[0].calls]
        agent = Agent(ranks, sum(c.name == "submit" for m in made for c in m.tool_calls))
        task = NumberTask()
        task.rules = type(task.rules)(tools_can_repeat=True)
        state = await run(folder, agent, at_once, task, rounds=7, **settings)
        assert len(state.calls) == len(made) + len(agent.requests)
        ranked = sorted(ended.candidate for ended in state.rounds)
        return parents(state), ranked, len(state.calls), state.ending

    whole = await finish(tmp_path / "whole")
    lines = (tmp_path / "whole" / EVENTS).read_bytes().splitlines(keepends=True)
    for kept, torn in enumerate(lines):
        (folder := tmp_path / str(kept)).mkdir()
        (folder / EVENTS).write_bytes(b"".join(lines[:kept]) + torn[:20])
        assert await finish(folder) == whole


@pytest.mark.parametrize("settings", EVERY[1:])
async def test_a_larger_budget_extends_the_case_as_if_it_had_been_given(tmp_path, settings):
    ranks = [3, "bad", 5, 1, "bad", 8, 2, 4]
    whole = await run(tmp_path / "whole", Agent(ranks), rounds=8, **settings)
    agent = Agent(ranks)
    await run(tmp_path / "grown", agent, rounds=4, **settings)
    grown = await run(tmp_path / "grown", agent, rounds=8, **settings)
    assert (parents(grown), len(agent.requests)) == (parents(whole), len(whole.calls))
    assert (grown.budget, len(grown.rounds), grown.ending) == (8, 8, "rounds_spent")
    assert not any(
        "Rounds left: 0" in request.messages[-1].content
        for request in agent.requests
        if request.tools
    )


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.parametrize("settings", TREES)
@pytest.mark.parametrize(
    ("limit", "ending", "rounds"),
    [
        ({"patience": 1}, "stopped_by_patience", 2),
        ({"patience": 4}, "stopped_by_patience", 5),
        ({"max_tokens": 20}, "stopped_by_max_tokens", 1),
        ({"max_tokens": 140}, "stopped_by_max_tokens", 5),
        ({"max_calls": 4}, "calls_spent", 2),
        ({"max_calls": 10, "calls_per_round": 2}, "calls_spent", 5),
    ],
)
async def test_limits_end_a_tree_where_they_end_a_chain(
    tmp_path, settings, at_once, limit, ending, rounds
):
    for name, own in {"chain": {}, "tree": settings}.items():
        state = await run(tmp_path / name, Agent([1] * 9), at_once, rounds=9, **own, **limit)
        assert (state.ending, len(state.rounds), len(state.calls)) == (ending, rounds, 2 * rounds)


async def test_an_accepted_candidate_ends_the_case_and_no_paid_one_is_dropped(tmp_path):
    for at_once, rounds in (1, 2), (3, 3):
        state = await run(tmp_path / str(at_once), Agent([1, 99, 3]), at_once, rounds=9, **TREES[0])
        assert (state.ending, len(state.rounds)) == ("accepted", rounds)


async def test_blind_parallel_chains_get_no_feedback_and_no_stop(tmp_path):
    agent = Agent([99, 1, 1, 1], looks=False)
    state = await run(tmp_path, agent, rounds=4, strategy="parallel", control="blind")
    assert len(state.rounds) == 4
    assert agent.requests[2].messages[-1].content == "Received.\nRounds left: 1."


async def test_commands_take_turns_and_a_measurement_runs_alone(tmp_path):
    agent, busy, log = Agent(), [], []

    class Timed(NumberTask):
        async def work(self, kind):
            busy.append(kind)
            for _ in range(5):
                log.append((tuple(busy), agent.waiting))
                await asyncio.sleep(0)
            busy.remove(kind)

        async def call(self, tool, arguments):
            await self.work("command")
            return "saw it"

        async def feedback(self, round_number, candidate):
            await self.work(round_number)
            return await super().feedback(round_number, candidate)

    await run(tmp_path, agent, 3, Timed(), rounds=6, **TREES[0])
    assert {len(kinds) for kinds, _ in log} == {1}
    measured = [(kinds[0], waiting) for kinds, waiting in log if kinds != ("command",)]
    assert list(dict.fromkeys(measured)) == [(number, 0) for number in range(1, 7)]


@pytest.mark.parametrize("error", [Failure("endpoint", "down"), CapReached()])
async def test_a_branch_that_fails_loses_nothing_of_the_others(tmp_path, error):
    class Failing(Agent):
        async def answer(self, request):
            if len(self.requests) == 1:
                self.requests.append(request)
                raise error
            return await super().answer(request)

    with pytest.raises(type(error)):
        await run(tmp_path, Failing(), 3, rounds=3, **TREES[0])
    state = replay(tmp_path)[0]
    assert (len(state.rounds), total(by_round(state)).tokens) == (1, 60)
    assert {n: ended.candidate for n, ended in state.measured().items()} == {1: "1 1", 3: "2 2"}
    state = await run(tmp_path, agent := Agent(made=2), 3, rounds=3, **TREES[0])
    assert [ended.candidate for ended in state.rounds] == ["1 1", "3 3", "2 2"]
    assert len(agent.requests) == 2


@pytest.mark.parametrize(
    ("waits", "candidates"),
    [([1000, 4000, 2000], ["1 1", None, "3 3"]), ([1000, 4000, 3700], ["1 1"])],
)
async def test_the_clock_counts_a_shared_wait_once_and_keeps_what_came_in_time(
    tmp_path, waits, candidates
):
    class Slow(Agent):
        async def answer(self, request):
            reply = await super().answer(request)
            clock.refund(-waits[self.made - 1])
            return reply

    state = await run(tmp_path, Slow(looks=False), 3, rounds=6, hours=1, **TREES[0])
    assert [ended.candidate for ended in state.rounds] == candidates
    assert (state.ending, round(state.seconds, -2)) == ("time_spent", 4000)
    assert total(by_round(state)).tokens == 45


@pytest.mark.parametrize(("limit", "order"), [(600, [1, 2, 1, 2]), (1000, [1, 1, 2, 2])])
async def test_a_long_command_of_a_later_round_never_eats_the_first_ones_time(
    tmp_path, limit, order
):
    ran = []

    class Training(NumberTask):
        def time_limit(self, tool, arguments):
            return limit

        async def call(self, tool, arguments):
            ran.append(int(arguments["at"]))
            await asyncio.sleep(0)
            return "trained"

    class Trainer:
        async def answer(self, request):
            chain = "1" if "over 2 rounds" in request.messages[0].content else "2"
            done = text_of(request).count("trained")
            return calls(("look", {"at": chain})) if done < 2 else submit("1 1")

    await run(tmp_path, Trainer(), 2, Training(), rounds=3, hours=1, strategy="parallel")
    assert ran == order


@pytest.mark.parametrize("strategy", ["adaptive", "reflexion"])
async def test_only_the_first_round_is_asked_for_a_baseline(tmp_path, strategy):
    agent = Agent([6, 5, 4, 3, 2, 1], looks=False)
    await run(tmp_path, agent, rounds=6, strategy=strategy, baseline_first=True)
    fresh = [r.messages[0].content for r in agent.requests if len(r.messages) == 2]
    assert len(fresh) > 1
    assert ["baseline" in system for system in fresh] == [True] + [False] * (len(fresh) - 1)


class SmallWindow(Agent):
    def __init__(self, messages):
        super().__init__(looks=False)
        self.window = messages

    async def answer(self, request):
        if len(request.messages) > self.window:
            raise ContextOverflow
        return await super().answer(request)


@pytest.mark.parametrize("settings", TREES)
async def test_a_brief_that_does_not_fit_ends_the_case(tmp_path, settings):
    state = await run(tmp_path, SmallWindow(1), rounds=9, **settings)
    assert (state.ending, len(state.rounds)) == ("context_overflow", 1)


async def test_a_full_context_ends_only_its_branch(tmp_path):
    state = await run(tmp_path / "a", SmallWindow(4), 2, rounds=8, strategy="parallel")
    assert parents(state) == [None, None, 1, 2, 3, 4, None, None]
    assert [bool(ended.candidate) for ended in state.rounds] == [1, 1, 1, 1, 0, 0, 1, 1]
    state = await run(tmp_path / "b", SmallWindow(4), rounds=6, strategy="greedy", width=1)
    assert parents(state) == [None, 1, 2, None, 4, 5]
    assert state.counters["overflowed_branches"] == 2


async def test_a_branch_is_compacted_with_its_own_rounds_alone(tmp_path):
    class Wordy(Agent):
        async def answer(self, request):
            return Reply((await super().answer(request)).message, Usage(5000, 5))

    model = Wordy(looks=False)
    settings = RunSettings(rounds=6, strategy="parallel", compact_at=1)
    models = {"agent": model, "summariser": Agent()}
    await play(loop := loop_of(NumberTask(), models, settings, Record(tmp_path)), 2)
    last = text_of(model.requests[-1])
    assert "Round 1: rank 2\nRound 2: rank 4" in last
    assert not re.search("rank [135]", last)
    assert loop.state.counters["compactions"] == 4


async def test_a_reply_without_tools_is_a_candidate_in_a_tree_too(tmp_path):
    class Writer:
        async def answer(self, request):
            return block(f"{len(request.messages)} 0")

    state = await run(tmp_path, Writer(), rounds=4, strategy="parallel", actions="reply")
    assert [ended.feedback.rank for ended in state.rounds] == [2, 2, 4, 4]


@pytest.mark.parametrize(
    "line",
    [
        b'{"event":"started","call_id":"c","round":7}',
        b'{"event":"opened","messages":[],"tools":[],"budget":1,"round":2,"parent":2}',
    ],
)
async def test_a_damaged_tree_is_named(tmp_path, line):
    await run(tmp_path, Agent(), rounds=1, strategy="adaptive")
    with (tmp_path / EVENTS).open("ab") as file:
        file.write(line + b"\n")
    with pytest.raises(UsageError, match="is damaged"):
        replay(tmp_path)
