import asyncio
from types import SimpleNamespace

import pytest

from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import ContextOverflow, Reply, Usage
from redraft_core.store.record import EVENTS, Record, replay
from redraft_core.store.skills import read_skills
from redraft_core.store.trajectory import select
from redraft_tasks.settings import RunSettings
from running import loop_of
from support import NumberTask, Script, block, calls, submit

PROSE = Reply(Message("assistant", "Let me think."))


async def play(folder, model, task=None, roles=None, **settings):
    record = Record(folder)
    models = {"agent": model, **(roles or {})}
    skills = read_skills(settings.get("skills"))
    await loop_of(task or NumberTask(), models, RunSettings(**settings), record, skills).run()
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
        (calls(("submit", {"answer": [3]})), "`answer` is missing, empty"),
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


def notes(text):
    return Reply(Message("assistant", text))


def long(reply):
    return Reply(reply.message, Usage(9000, 5))


@pytest.mark.parametrize("control", [None, "blind"])
async def test_compaction_keeps_the_task_the_best_candidate_and_the_notes(tmp_path, control):
    model = Script(submit("7 1"), submit("3 2"), long(calls(("look", {"at": "moon"}))), submit("1"))
    summariser = Script(ContextOverflow(), notes("Seven works."))
    roles = {"summariser": summariser}
    state = await play(tmp_path, model, roles=roles, rounds=3, compact_at=8000, control=control)
    system, brief, digest = texts(model.requests[3])
    assert [system, brief] == texts(model.requests[0])
    assert "Seven works." in digest
    assert "saw moon" in digest
    if control:
        assert "latest candidate, from round 2\n3 2" in digest
        assert "rank" not in digest + texts(summariser.requests[1])[0]
    else:
        assert "best candidate, from round 1\n7 1" in digest
        assert "Round 2: rank 3" in digest
    assert (state.counters["compactions"], len(state.rounds)) == (1, 3)
    assert replay(tmp_path)[0] == state


async def test_a_full_context_is_compacted_and_ends_the_case_only_if_that_is_no_help(tmp_path):
    model = Script(submit("1 1"), ContextOverflow(), notes("So far."), ContextOverflow())
    state = await play(tmp_path, model, compact_at=8000)
    assert (state.counters["compactions"], state.ending, len(state.rounds)) == (
        1,
        "context_overflow",
        1,
    )


@pytest.mark.parametrize(
    ("settings", "pointed"),
    [
        ({"plateau": 2}, [None, None, 1, None, 1, None, None, None]),
        ({"plateau": 0}, [None] * 8),
        ({"plateau": 2, "control": "blind"}, [None] * 8),
    ],
)
async def test_a_plateau_points_back_to_the_best_candidate(tmp_path, settings, pointed):
    model = Script(*map(submit, ["5", "bad", "5", "4", "1", "6", "1", "1"]))
    rounds = (await play(tmp_path, model, rounds=8, **settings)).rounds
    assert [ended.pointed_back_to for ended in rounds] == pointed
    assert ["beaten round 1" in ended.message.content for ended in rounds] == list(
        map(bool, pointed)
    )


@pytest.fixture
def pass_time(monkeypatch):
    """Lets an hour go by on the clock that cases read."""
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return lambda: setattr(now, "seconds", now.seconds + 3600)


async def test_the_clock_counts_work_but_not_queues_outages_or_downtime(tmp_path, pass_time):
    class Slow(NumberTask):
        async def call(self, tool, arguments):
            pass_time()
            with clock.stopped(), clock.stopped():
                pass_time()
            return "seen"

        async def unsubmitted_work(self, last_words=""):
            return "8 80"

    look = calls(("look", {"at": "x"}))
    with pytest.raises(Failure):
        await play(tmp_path, Script(look, Failure("endpoint", "gone")), Slow(), hours=2.5)
    pass_time()
    model = Script(look, calls(("look", {"at": "x"}), ("submit", {"answer": "9 90"})))
    state = await play(tmp_path, model, Slow(), hours=2.5)
    assert texts(model.requests[1])[3::2] == [f"seen\nTime left: {n} min." for n in (90, 30)]
    assert (state.ending, state.seconds) == ("time_spent", 3 * 3600)
    assert [ended.candidate for ended in state.rounds] == ["8 80"]


async def test_skills_are_listed_and_read_on_demand(tmp_path):
    saved = {
        "a/SKILL.md": "\ufeff---\r\nname: anneal\r\ndescription: >\r\n  Cool it.\r\n---\r\nSlowly.",
        "greedy/skill.md": "# Take the best\nAlways.",
    }
    for name, text in saved.items():
        (tmp_path / "skills" / name).parent.mkdir(parents=True)
        (tmp_path / "skills" / name).write_text(text)
    model = Script(calls(("read_skill", {"name": "anneal"})), submit("1"))
    await play(tmp_path, model, rounds=1, skills=tmp_path / "skills")
    assert texts(model.requests[0])[0].endswith("- anneal: Cool it.\n- greedy: Take the best")
    assert texts(model.requests[1])[-1] == "Slowly."
    with pytest.raises(UsageError, match="has none"):
        read_skills(tmp_path / "absent")


async def test_a_command_that_a_kill_cut_off_is_still_charged(tmp_path, pass_time, monkeypatch):
    class Killed(NumberTask):
        async def call(self, tool, arguments):
            pass_time()
            with clock.stopped():
                pass_time()
                await asyncio.sleep(0.05)
                raise SystemError

    monkeypatch.setattr(clock, "SAVE_SECONDS", 0)
    with pytest.raises(SystemError):
        await play(tmp_path, Script(calls(("look", {"at": "x"}))), Killed(), rounds=1)
    assert (await play(tmp_path, Script(submit("1")), rounds=1)).seconds == 3600


async def test_a_small_window_that_overflows_gets_a_shorter_context(tmp_path):
    model = Script(block("bad " * 400), ContextOverflow(), block("Notes. " * 300), block("1 1"))
    await play(tmp_path, model, rounds=2, actions="reply", compact_at=10**6)
    overflowed, compacted = (len("".join(texts(model.requests[n]))) for n in (1, 3))
    assert compacted < 0.7 * overflowed
