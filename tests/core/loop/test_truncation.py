import json
from pathlib import Path

import pytest

from redraft_core.base.errors import Failure
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Usage
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import Endpoint
from redraft_core.runner.run import run_all
from redraft_core.store.record import Record, replay
from redraft_tasks.families.harness.noise import Noise
from redraft_tasks.families.harness.relay import Relay
from redraft_tasks.settings import RunSettings
from research import GOLD, finishing, research, reviewing, seen
from running import loop_of, wired_batch
from simulated_runs import summarise
from support import NumberTask, Script, calling, calls, completion, submit

WINDOW = 4096
THINKING = "We need to find what the page says. Let me"


class LongTask(NumberTask):
    async def call(self, tool, arguments):
        return "some more words " * 150


def tokens(messages):
    return len(json.dumps(messages)) // 4


def whole(messages):
    return tokens(messages)


def capped(messages):
    return min(WINDOW, tokens(messages))


def without_old_messages(messages):
    """As Ollama: the system message and the last stay, and then half of the window."""
    first = 1 if messages[0]["role"] == "system" else 0
    while tokens(messages) > WINDOW and len(messages) > first + 1:
        messages = messages[:first] + messages[first + 1 :]
    return WINDOW // 2 + 2 if tokens(messages) > WINDOW else tokens(messages)


def without_past_reasoning(messages):
    last = max(n for n, message in enumerate(messages) if message["role"] == "user")
    return tokens([m | {"reasoning_content": ""} for m in messages[:last]] + messages[last:])


class Agent:
    """Looks 12 times, with a reply in words after every fourth, and then hands in."""

    def __init__(self, count, reasoning=""):
        self.count, self.reasoning, self.turns = count, reasoning, 0

    def __call__(self, body):
        first, *rest = body["messages"]
        messages = [first | {"tools": body.get("tools")}, *rest]
        options = {"usage": {"prompt_tokens": self.count(messages), "completion_tokens": 9}}
        if "max_tokens" in body or len(messages) == 1:
            return completion("Notes.", **options)
        self.turns += 1
        options["reasoning_content"] = self.reasoning
        if self.turns > 15:
            return calling(("submit", {"answer": "1 70"}), **options)
        if self.turns % 5 == 0:
            return completion("Hm.", **options)
        return calling(("look", {"at": "x"}), **options)


async def run(endpoint, folder, agent, **flags):
    endpoint.respond = agent
    settings = RunSettings(model="m", base_url=endpoint.url, rounds=1, **flags)
    await run_all([wired_batch({"numbers": [LongTask()]}, settings, folder / "run")])
    state = replay(next(folder.rglob("events.jsonl")).parent)[0]
    return summarise([folder / "run"]).results[0], state


@pytest.mark.parametrize("count", [capped, without_old_messages, lambda _: WINDOW])
async def test_a_truncated_prompt_is_compacted(endpoint, tmp_path, count):
    result, state = await run(endpoint, tmp_path, Agent(count), compact_at=8000)
    assert state.rounds[0].candidate == "1 70"
    assert result.tallies["compactions"] == result.tallies["truncated_prompts_agent"]
    assert any("silently truncated" in warning for warning in result.warnings)


@pytest.mark.parametrize("count", [capped, without_old_messages])
async def test_without_compaction_the_case_stops_at_the_window(endpoint, tmp_path, count):
    result, state = await run(endpoint, tmp_path, Agent(count))
    assert state.ending == "context_overflow"
    last = max(n for n, message in enumerate(state.messages) if message.role == "assistant")
    assert tokens([message.to_openai() for message in state.messages[:last]]) <= WINDOW
    assert any("truncated 1 prompt of the agent" in warning for warning in result.warnings)
    assert [call.unused for _, call in state.calls[-2:]] == ["probe", "truncated"]


@pytest.mark.parametrize("count", [whole, without_past_reasoning, lambda _: 7, lambda _: 500])
async def test_no_alarm_where_nothing_is_truncated(endpoint, tmp_path, count):
    result, state = await run(endpoint, tmp_path, Agent(count, "Let me think. " * 400))
    assert state.rounds[0].candidate == "1 70"
    assert not result.warnings
    assert not any(call.unused for _, call in state.calls)


async def test_a_server_that_counts_only_what_it_has_not_cached(endpoint, tmp_path):
    cache = []

    def count(messages):
        new = [m for n, m in enumerate(messages) if messages[: n + 1] != cache[: n + 1]]
        cache[:] = messages
        return tokens(new)

    result, state = await run(endpoint, tmp_path, Agent(count))
    assert state.rounds[0].candidate == "1 70"
    assert not result.warnings
    assert state.false_alarms == 3


async def test_a_reply_whose_check_fails_is_paid_for_and_not_used(tmp_path):
    class Wordy(NumberTask):
        brief = "word " * 9000

    def play(*replies):
        models = {"agent": Script(*replies)}
        return loop_of(Wordy(), models, RunSettings(rounds=1), Record(tmp_path)).run()

    with pytest.raises(Failure):
        await play(Reply(submit("1 1").message, Usage(WINDOW, 5)), Failure("endpoint", "gone"))
    await play(submit("2 2"))
    state = replay(tmp_path)[0]
    assert [call.reply.usage.prompt for _, call in state.calls] == [WINDOW, 10]
    assert state.rounds[0].candidate == "2 2"


async def test_a_harness_is_told_of_a_truncated_prompt(endpoint, tmp_path):
    endpoint.respond = Agent(capped)
    body = {"model": "agent", "messages": [{"role": "user", "content": "word " * 9000}]}
    async with ChatClient(Endpoint(model="m", base_url=endpoint.url)) as client:
        loop = loop_of(NumberTask(), {"agent": client}, RunSettings(), Record(tmp_path))
        status, _ = await Relay(loop, Noise(), None).respond(body)
    assert (status, loop.state.counters["truncated_prompts_agent"]) == (400, 1)
    assert len(seen(endpoint, 1)[0]) > len(seen(endpoint, 0)[0])


@pytest.fixture
def visit(endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return calling(("visit", {"url": "corpus://ferry.md", "goal": "the yard"}))


async def test_a_page_that_the_server_truncates_is_shortened_until_it_fits(endpoint, visit):
    def extract(text, count):
        return completion(text, usage={"prompt_tokens": count, "completion_tokens": 3})

    Path("corpus").mkdir()
    Path("corpus/long.md").write_text("some more words " * 1200)
    visit = calling(("visit", {"url": "corpus://long.md", "goal": "the yard"}))
    extracts = [extract("blind", 2050), extract("blind", 2050), extract("seen", 2500)]
    result = await research(endpoint, visit, *extracts, finishing(GOLD), rounds=1)
    assert "\nseen\n[The document goes on" in seen(endpoint)[-1]
    assert any("1 prompt of the summariser" in warning for warning in result.warnings)


async def test_an_extract_that_was_cut_off_gives_way_to_the_page(endpoint, visit):
    cut = completion(THINKING, "length")
    result = await research(endpoint, visit, cut, finishing(GOLD), rounds=1)
    assert "Marrowgate" in seen(endpoint)[-1]
    assert THINKING not in str(seen(endpoint))
    assert result.tallies["cut_off_replies_summariser"] == 1
    assert any("1 reply of the summariser cut off" in warning for warning in result.warnings)


async def test_a_review_that_was_cut_off_is_not_read(endpoint, visit):
    draft = completion(reviewing(known="A draft.")[1]["choices"][0]["message"]["content"], "length")
    result = await research(endpoint, finishing("x", "10"), draft, finishing(GOLD), rounds=2)
    assert "A draft." not in str(seen(endpoint))
    assert result.tallies["cut_off_replies_reviewer"] == 1


async def test_notes_that_were_cut_off_give_way_to_the_transcript(tmp_path):
    long = Reply(calls(("look", {"at": "x"})).message, Usage(9000, 5))
    model = Script(long, Reply(Message("assistant", THINKING), cut_off=True), submit("1 1"))
    settings = RunSettings(rounds=1, compact_at=8000)
    await loop_of(NumberTask(), {"agent": model}, settings, Record(tmp_path)).run()
    notes = model.requests[-1].messages[-1].content
    assert 'look({"at": "x"})' in notes
    assert THINKING not in notes
