from pathlib import Path

import pytest

from redraft_core.base import clock
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Usage
from redraft_core.loop.stopping import stalled_after
from redraft_core.models.origin import Serving
from redraft_core.runner.batch import Batch
from redraft_core.store.record import replay
from redraft_core.store.run import cases
from redraft_core.store.spent import Spent
from redraft_tasks.settings import RunSettings
from running import run_with
from support import NumberTask, Script, calls, submit

PRICED = {"input_price": 1e5, "output_price": 2e5}  # A scripted reply costs 2.


async def run(*answers, task=None, **settings):
    chosen = RunSettings(**{"model": "m", "rounds": 6, "concurrency": 1, **settings})
    batch = Batch({"numbers": [task or NumberTask()]}, chosen, Path("run"))
    replies = [submit(answer) if isinstance(answer, str) else answer for answer in answers]
    await run_with(batch, {"agent": Script(*replies)})
    return list(cases(batch.folder, batch.manifest))


@pytest.mark.parametrize(
    ("ranks", "patience", "min_gain", "stop"),
    [
        ([1, 2, 2, 1, 9], 2, 0, 4),
        ([None, None, None, 1, None], 1, 0, 5),
        ([1, 1.6, 2.2, 2.8, 3.4], 2, 1, None),
        ([1, 2, 9], 1, 1, 2),
        ([-1e308, 1e308, 0], 1, 0, 3),
    ],
)
def test_patience_starts_with_a_valid_candidate_and_small_gains_add_up(
    ranks, patience, min_gain, stop
):
    assert stalled_after(ranks, patience, min_gain) == stop


@pytest.mark.parametrize(
    ("rule", "rounds", "part"),
    [
        ({"patience": 2}, 4, "patience"),
        ({"min_gain": 5}, 2, "min_gain"),
        ({"max_tokens": 31}, 3, "max_tokens"),
        ({"max_cost": 4, **PRICED}, 2, "max_cost"),
        ({"patience": 2, "max_tokens": 1}, 1, "max_tokens"),
    ],
)
async def test_a_rule_reads_the_feedback_and_never_the_grade(rule, rounds, part):
    (case,) = await run("1 10", "2 5", "2 50", "1 90", "9 99", "9 99", **rule)
    result = case.result()
    assert (len(result.rounds), result.ending) == (rounds, f"stopped_by_{part}")
    (again,) = await run(**rule | {"rounds": 8})
    assert again.result() == result


async def test_a_time_cap_lets_its_round_finish():
    class Slow(NumberTask):
        async def call(self, tool, arguments):
            clock.refund(-100)
            return "done"

    look = calls(("look", {"at": "it"}))
    (case,) = await run("1 1", look, look, "2 2", task=Slow(), max_time="2m")
    result = case.result()
    assert [round(spent.seconds, -1) for spent in result.spent] == [0, 200]
    assert (result.ending, result.score(6)) == ("stopped_by_max_time", 2)


async def test_a_cap_that_cannot_be_kept_is_refused():
    with pytest.raises(UsageError, match="--max-cost needs --input-price and --output-price"):
        await run(max_cost=1)
    with pytest.raises(UsageError, match="no token usage, so --max-tokens"):
        await run(Reply(Message("assistant", "```\n1 1\n```")), actions="reply", max_tokens=9)


async def test_independent_budgets_each_tell_the_agent_their_own_and_can_be_added():
    def told(case):
        return replay(case.folder)[0].messages[0].content.partition(".")[0]

    flags = {"independent_budgets": True}
    await run("1 10", "1 20", "2 30", "3 40", rounds="1,3", **flags)
    one, two, three = await run("1 50", "2 60", rounds="1,2,3", **flags)
    assert [case.result().score(case.budget) for case in (one, two, three)] == [10, 60, 40]
    assert (told(one)[-12:], told(three)[-8:]) == ("over 1 round", "3 rounds")
    with pytest.raises(UsageError, match="can only be added"):
        await run(rounds="2,4", **flags)


def test_prices_cover_cached_tokens_searches_and_a_share_of_the_gpus():
    spent = Spent({"agent": Usage(3_000_000, 1_000_000, cached=2_000_000)}, 10, 7200, 1800)

    def run_prices(serving=None, **prices):
        return RunSettings(**{"concurrency": 8, "search": "serper"} | prices).run_prices(4, serving)

    tokens = {"input_price": 2, "cached_price": 0.5, "output_price": 10}
    assert run_prices(**tokens).of(spent) is None
    assert run_prices(**tokens).lacking(spent) == ["--search-price"]
    assert run_prices(**tokens, search_price=0.1).of(spent) == 2 + 1 + 10 + 1
    assert run_prices(**tokens, search="corpus").of(spent) == 13
    hourly = {"gpu_hour_price": 3, "search_price": 0}
    assert run_prices(**hourly).lacking(spent) == ["--gpu-count"]
    assert run_prices(**hourly, gpu_count=2).of(spent) == 2 * 2 * 3 / 4
    assert run_prices(Serving("vllm", data_parallel=4), **hourly, gpu_ids=[7, 6]).of(spent) == 9
