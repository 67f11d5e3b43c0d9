import threading
from pathlib import Path

import pytest

from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Request, Usage
from redraft_core.costs.prices import prices_for
from redraft_core.costs.spending import SpendingMeter
from redraft_core.models.client import ChatClient
from redraft_core.runner.batch import Batch
from redraft_core.store.outcomes import Verdict
from redraft_tasks.settings import RunSettings
from running import run_with
from support import NumberTask, Script, calling, submit

PRICES = {"input_price": 50_000, "output_price": 100_000}
"""At which a scripted reply costs 1."""


def plan(folder="run", task=None, **settings):
    chosen = RunSettings(**{"model": "m", "rounds": 3, **PRICES, **settings})
    return Batch({"numbers": [task or NumberTask()]}, chosen, Path(folder))


def script(count):
    return {"agent": Script(*[submit("1 1")] * count)}


def recorded(event):
    return sum(path.read_text().count(f'"event":"{event}"') for path in Path().rglob("*.jsonl"))


async def test_calls_in_flight_are_recorded_and_a_higher_cap_resumes(endpoint):
    together = threading.Barrier(3)
    reply = calling(
        ("submit", {"answer": "1 1"}), usage={"prompt_tokens": 10, "completion_tokens": 5}
    )

    def respond(body):
        together.wait(30)
        return reply

    async def run(cap):
        batch = plan(base_url=endpoint.url, seeds=4, concurrency=3, spending_cap=cap)
        async with ChatClient(batch.settings) as model:
            await run_with(batch, {"agent": model})
        return batch

    endpoint.respond = respond
    for _ in range(2):  # The second time, it is over its cap from the start.
        with pytest.raises(Failure, match=r"3\.00 of 1\.00 spent.*higher --spending-cap"):
            await run(1)
        assert (len(endpoint.bodies), recorded("replied"), recorded("failed")) == (3, 3, 0)
    assert not list(Path().rglob("result.json"))
    endpoint.respond = lambda body: reply
    assert (await run(12)).unfinished() == []
    assert len(endpoint.bodies) == 12
    assert (await run(1)).unfinished() == []


async def test_runs_share_a_cap_and_earlier_records_count_at_the_present_prices():
    await run_with(plan("second", input_price=None, output_price=None), script(3))
    with next(Path().rglob("events.jsonl")).open("a") as record:
        record.write('{"event":"replied","role":"ag')
    meter, batches = SpendingMeter(5), [plan("first"), plan("second")]
    for batch in batches:
        meter.count(batch.folder, batch.settings)
    assert meter.spent == 3
    with pytest.raises(Failure, match=r"5\.00 of 5\.00"):
        await run_with(batches[0], script(2), meter)
    assert (len(batches[0].unfinished()), batches[0].failed()) == (1, set())


async def test_a_task_cannot_take_the_cap_for_a_judges_failure():
    class Judged(NumberTask):
        async def grade(self, round_number, candidate):
            try:
                await self.ask("judge", Request([Message("user", str(round_number))]))
            except Failure:
                return Verdict("ok", 0)
            return Verdict("ok", 100)

    def batch(cap):
        judge = {"model": "j", "input_price": 0, "output_price": 2_000_000}
        return plan(task=Judged(), rounds=2, roles={"judge": judge}, spending_cap=cap)

    with pytest.raises(Failure, match=r"12\.00 of 3\.00"):
        await run_with(batch(3), script(2) | {"judge": Script(submit("yes"))})
    meter = SpendingMeter(30)
    await run_with(batch(30), script(0) | {"judge": Script(submit("yes"))}, meter)
    assert meter.spent == 22
    assert next(Path().rglob("result.json")).read_text().count('"score": 100') == 2


def test_cached_tokens_have_their_price_and_roles_inherit_only_from_their_like():
    roles = {"summariser": {"model": "m"}, "judge": {"model": "j"}}
    settings = RunSettings(model="m", input_price=2, output_price=10, roles=roles)
    usage = Usage(3_000_000, 1_000_000, cached=2_000_000, reasoning=500)
    for role in ("agent", "summariser", "reviewer"):
        assert prices_for(settings, role).of(usage) == 16
    assert prices_for(settings, "judge") is None
    assert prices_for(settings.model_copy(update={"cached_price": 0}), "agent").of(usage) == 12


async def test_a_cap_needs_prices_and_usage_unless_the_model_is_free():
    with pytest.raises(UsageError, match="--input-price and --output-price"):
        await run_with(plan(output_price=None, spending_cap=1), {"agent": Script()})
    with pytest.raises(UsageError, match=r"roles\.judge\.input.price"):
        await run_with(plan(roles={"judge": {"model": "j"}}, spending_cap=1), {"agent": Script()})
    uncounted = Reply(submit("1 1").message)
    with pytest.raises(UsageError, match="no token usage"):
        await run_with(plan(spending_cap=1), {"agent": Script(uncounted)})
    free = plan("free", model="rule-based", input_price=None, spending_cap=1)
    await run_with(free, {"agent": Script(*[uncounted] * 3)})
    assert free.unfinished() == []
