"""A case with eight times the rounds takes about eight times the work, counted in lines run."""

import asyncio
import sys
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from in_process import redraft
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Usage
from redraft_core.store.events import Opened, Scored
from redraft_core.store.outcomes import Feedback
from redraft_core.store.record import EVENTS, replay
from redraft_core.store.trajectory import Trajectory, select
from redraft_core.strategies.paths import Paths
from redraft_core.strategies.reflexion import with_lesson
from redraft_eval.show import sheets, tables
from simulated_runs import simulated_run, summarise
from support import submit


class Climber:
    """Gets better by and large, so that a tree grows deep."""

    def __init__(self):
        self.dice, self.made = Random(0), 0

    async def answer(self, request):
        self.made += 1
        rank = "bad" if self.dice.random() < 0.1 else (self.made + self.dice.randint(0, 3)) / 100
        message = submit(f"{rank} 50").message if request.tools else Message("assistant", "A" * 99)
        return Reply(message, Usage(sum(each.guess_tokens() for each in request.messages), 10))


def lines_run(work):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def play(rounds, **settings):
    settings = {"rounds": rounds, "compact_at": 250, **settings}
    return asyncio.run(simulated_run(str(rounds), Climber(), tasks=1, **settings))


def analyse(folder):
    report = summarise([folder])
    return list(sheets.case_rows(report)), tables.of_track(report.results)


@pytest.mark.parametrize(
    "settings",
    [
        {"patience": 999, "max_tokens": 10**9, "plateau": 5},
        {"strategy": "reflexion"},
        {"strategy": "parallel"},
        {"strategy": "greedy"},
    ],
    ids=["stopping", "reflexion", "parallel", "greedy"],
)
def test_the_run_its_record_and_its_report_grow_as_the_rounds_do(settings):
    def work(rounds):
        run = lines_run(lambda: play(rounds, **settings))
        (record,) = (folder := Path(str(rounds))).rglob(EVENTS)
        assert len(replay(record.parent)[0].rounds) == rounds
        return run, record.stat().st_size, lines_run(lambda: analyse(folder))

    analyse(play(3, **settings))  # For the imports.
    assert max(long / short for short, long in zip(work(40), work(320), strict=True)) < 9


def test_the_terminal_shows_some_of_very_many_budgets_and_the_sheet_all():
    printed, _ = redraft("report", folder := play(150))
    assert "model 1 2 4 8 16 32 64 128 150 valid" in " ".join(printed.split())
    assert len((folder / "report.csv").read_text().splitlines()) == 1 + 150


@pytest.mark.parametrize("strategy", ["parallel", "greedy", "adaptive"])
def test_a_remembered_path_is_the_replayed_one_whatever_has_continued_it(strategy):
    (record,) = play(40, strategy=strategy).rglob(EVENTS)
    tree = replay(record.parent)[0]
    paths = Paths(tree, most=20)
    for number in [*tree.branches, *Random(0).choices(list(tree.branches), k=80)]:
        assert paths.to(number) == tree.path(number)


def test_lessons_go_on_from_a_record_that_repeated_them_all():
    state = Trajectory()
    for lessons in (), ("a",), ("a", "b"):
        state.apply(Opened((), (), 9, lessons=lessons))
    state.apply(with_lesson(Opened((), (), 9), [*state.lessons, "c"]))
    assert (state.lessons, state.opened.lessons) == (["a", "b", "c"], ("c",))


@given(st.lists(st.sampled_from([None, -1.0, 0.0, 1.0])))
def test_the_running_selection_is_that_of_all_rounds_so_far(ranks):
    state, said = Trajectory(), Message("user")
    state.apply(Opened((said,), (), 9))
    for rank in ranks:
        state.apply(Scored("candidate", Feedback("", rank), said))
    assert state.selections == [select(state.rounds[: n + 1]) for n in range(len(ranks))]
