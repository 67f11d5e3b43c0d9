import pytest

from redraft_core.errors import UsageError
from redraft_core.loop import Loop, select
from redraft_core.messages import Message
from redraft_core.protocols import ContextOverflow, Reply
from redraft_core.record import EVENTS, Record, replay
from redraft_core.settings import RunSettings
from support import NumberTask, Script, block, calls, submit

PROSE = Reply(Message("assistant", "Let me think."))


async def play(folder, model, task=None, roles=None, **settings):
    record = Record(folder)
    models = {"agent": model, **(roles or {})}
    await Loop(task or NumberTask(), models, RunSettings(**settings), record).run()
    return record.trajectory


def texts(request):
    return [message.content for message in request.messages]


@pytest.mark.parametrize(("actions", "act"), [("tools", submit), ("reply", block)])
async def test_the_prompt_only_grows_and_shows_feedback_but_no_grade(tmp_path, actions, act):
    model = Script(act("1 71"), act("bad"), act("3 73"))
    state = await play(tmp_path, model, rounds=3, actions=actions)
    first, second, third = (list(request.messages) for request in model.requests)
    assert second[:2] == first
    assert third[:4] == second
    assert [m.content for m in third[3::2]] == [
        "rank 1\nRounds left: 2.",
        "error in bad\nRounds left: 1.",
    ]
    assert bool(model.requests[0].tools) == (actions == "tools")
    assert [ended.candidate for ended in state.rounds] == ["1 71", "bad", "3 73"]
    assert state.ending == "rounds_spent"


async def test_selection_follows_the_rank_and_the_earliest_wins_a_tie(tmp_path):
    model = Script(*map(submit, ["bad", "-5 90", "2 10", "2 99", "1 100"]))
    rounds = (await play(tmp_path, model, rounds=5)).rounds
    assert [select(rounds[:k]) for k in range(1, 6)] == [None, 2, 3, 3, 3]


async def test_restart_begins_each_round_afresh(tmp_path):
    task, model = NumberTask(), Script(submit("1 1"), calls(("finish", {})), *[submit("2 2")] * 2)
    state = await play(tmp_path, model, task, rounds=3, control="restart")
    assert texts(model.requests[0]) == texts(model.requests[1]) == texts(model.requests[3])
    assert task.log == ["reset", "reset"]
    assert len(state.rounds) == 3


async def test_blind_withholds_feedback_and_the_stop_that_derives_from_it(tmp_path):
    model = Script(submit("bad"), submit("99 1"), submit("1 1"))
    state = await play(tmp_path, model, rounds=3, control="blind")
    assert texts(model.requests[2])[3::2] == [f"Received.\nRounds left: {n}." for n in (2, 1)]
    assert select(state.rounds) == 2


@pytest.mark.parametrize(
    ("replies", "settings", "ending", "rounds"),
    [
        ([submit("99 1")], {}, "accepted", 1),
        ([submit("1 1"), calls(("finish", ""))], {}, "finished", 1),
        ([submit("1 1"), calls(("look", {"at": "x"}))], {"max_calls": 2}, "calls_spent", 1),
        ([submit("1 1"), ContextOverflow()], {}, "context_overflow", 1),
        ([calls(("look", {"at": "x"}))] * 8, {"calls_per_round": 2}, "rounds_spent", 4),
    ],
)
async def test_each_ending_has_its_reason(tmp_path, replies, settings, ending, rounds):
    model = Script(*replies)
    state = await play(tmp_path, model, **settings)
    assert (state.ending, len(state.rounds), model.replies) == (ending, rounds, [])


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (calls(("look", '{"at": "print(')), "not a valid JSON object"),
        (calls(("look", "[1]")), "not a valid JSON object"),
        (calls(("look", {"at": "x"}), cut_off=True), "cut off"),
        (calls(("peek", {})), "look, submit, finish"),
        (calls(("submit", {"answer": " "})), "`answer` is missing, empty"),
        (calls(("submit", {"answer": 3})), "`answer` is missing, empty"),
        (calls(("finish", {})), "Hand in a candidate first"),
        (Reply(Message("assistant", reasoning="<tool_call><function=submit>")), "No tool was"),
    ],
)
async def test_a_malformed_reply_is_explained_and_never_acted_on(tmp_path, reply, told):
    task, model = NumberTask(), Script(reply, submit("1 1"))
    state = await play(tmp_path, model, task, rounds=1)
    assert told in texts(model.requests[1])[-1]
    assert task.log == []
    assert [t.malformed for t in state.contexts[0] if t.message.role == "assistant"] == [1, 0]
    assert [ended.candidate for ended in state.rounds] == ["1 1"]


async def test_three_malformed_replies_in_a_row_cost_the_round(tmp_path):
    look = calls(("look", {"at": "x"}))
    model = Script(PROSE, PROSE, look, PROSE, PROSE, submit("1 1"), PROSE, PROSE, PROSE)
    state = await play(tmp_path, model, rounds=2)
    assert [ended.candidate for ended in state.rounds] == ["1 1", None]
    assert model.replies == []


async def test_one_reply_cannot_hand_in_two_candidates(tmp_path):
    both = calls(("submit", {"answer": "1 1"}), ("submit", {"answer": "2 2"}))
    state = await play(tmp_path, Script(both), rounds=1)
    assert [ended.candidate for ended in state.rounds] == ["1 1"]
    assert "ended the round" in state.messages[-1].content
    assert not state.last_reply.malformed


async def test_a_full_context_costs_a_restart_only_its_round(tmp_path):
    model = Script(calls(("look", {"at": "x"})), ContextOverflow(), submit("1 1"))
    state = await play(tmp_path, model, rounds=2, control="restart")
    assert [ended.candidate for ended in state.rounds] == [None, "1 1"]


@pytest.mark.parametrize("control", [None, "restart", "blind"])
async def test_a_record_cut_anywhere_resumes_without_repeating_a_call(tmp_path, control):
    replies = [PROSE, submit("1 1"), calls(("peek", {}), ("submit", {"answer": "2 2"}))]
    reviews = [Reply(Message("assistant", f"review {n}")) for n in (1, 2)]

    async def finish(folder):
        made = [call.role for _, call in replay(folder)[0].calls]
        agent, reviewer = (
            Script(*replies[made.count("agent") :]),
            Script(*reviews[made.count("reviewer") :]),
        )
        task = NumberTask(reviewed=True)
        state = await play(folder, agent, task, {"reviewer": reviewer}, rounds=2, control=control)
        assert agent.replies == reviewer.replies == []
        return state.contexts, [ended.feedback for ended in state.rounds]

    whole = await finish(tmp_path / "whole")
    lines = (tmp_path / "whole" / EVENTS).read_bytes().splitlines(keepends=True)
    for kept, torn in enumerate(lines):
        folder = tmp_path / str(kept)
        folder.mkdir()
        (folder / EVENTS).write_bytes(b"".join(lines[:kept]) + torn[:20])
        assert await finish(folder) == whole
        assert replay(folder)[0].contexts == whole[0]


async def test_a_tool_that_was_cut_off_is_reported_and_not_run_again(tmp_path):
    await play(tmp_path, Script(calls(("look", {"at": "x"})), submit("1 1")), rounds=1)
    lines = (tmp_path / EVENTS).read_text().splitlines(keepends=True)
    (tmp_path / EVENTS).write_text("".join(lines[:3]))
    task, model = NumberTask(), Script(submit("1 1"))
    await play(tmp_path, model, task, rounds=1)
    assert "interrupted" in texts(model.requests[0])[-1]
    assert task.log == []


async def test_a_larger_budget_is_announced_and_only_appends(tmp_path):
    await play(tmp_path, Script(submit("1 1")), rounds=1)
    before = (tmp_path / EVENTS).read_bytes()
    model = Script(submit("2 2"), submit("3 3"))
    state = await play(tmp_path, model, rounds=3)
    assert texts(model.requests[0])[-1] == "Your budget has grown to 3 rounds. Rounds left: 2."
    assert (tmp_path / EVENTS).read_bytes().startswith(before)
    assert len(state.rounds) == 3


async def test_damage_inside_a_record_is_named(tmp_path):
    await play(tmp_path, Script(submit("1 1")), rounds=1)
    (tmp_path / EVENTS).write_text("oops\n" + (tmp_path / EVENTS).read_text())
    with pytest.raises(UsageError, match="line 1, is damaged"):
        Record(tmp_path)
