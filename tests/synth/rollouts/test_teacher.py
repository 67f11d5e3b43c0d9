"""The rule-based teacher under each strategy."""

import json
from pathlib import Path

import pytest

from in_process import redraft
from redraft_core.chat.messages import text_tool
from redraft_core.loop.settings import STRATEGIES
from redraft_core.runner.batch import Batch
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_core.store.record import replay
from redraft_synth.rollouts.teacher import CLASSIFIERS, LABEL, RuleBasedTeacher
from redraft_tasks.settings import RunSettings
from running import run_with
from support import NumberTask
from trajectories import rows


class Table(NumberTask):
    """It has two defects, and each of the teacher's estimators beats those before it but SVC."""

    submit = text_tool("submit", "Submit.", "code")

    async def feedback(self, round_number, candidate):
        # Longer than a lesson's quotation, and with a word that the teacher looks for in a brief.
        trace = "In LogisticRegression.fit\n" * 30
        if "get_dummies" not in candidate:
            return Feedback(f"{trace}could not convert string to float: 'red'\n{trace}")
        if "dropna" not in candidate:
            return Feedback(f"{trace}Input y contains NaN\n{trace}")
        scores = zip(CLASSIFIERS, (60, 70, 50, 90), strict=True)
        return Feedback("Validation score", next(s for name, s in scores if name in candidate))

    async def grade(self, round_number, candidate):
        return Verdict("ok", (await self.feedback(round_number, candidate)).rank)


@pytest.mark.parametrize("actions", ["tools", "reply"])
@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_the_teacher_mends_and_improves_under_each_strategy(strategy, actions):
    width = 1 if strategy == "greedy" else None
    settings = RunSettings(strategy=strategy, width=width, actions=actions, rounds=40)
    await run_with(Batch({"t": [Table()]}, settings, Path("run")), {"agent": RuleBasedTeacher()})
    state = replay(Path("run/cases/t/task/seed-0"))[0]
    best = max(ended.feedback.rank or 0 for ended in state.rounds)
    assert best == 90 or (strategy == "adaptive" and best >= 60)
    assert all(ended.candidate for ended in state.rounds)
    if strategy == "reflexion":
        lesson = "That is a category. Some labels are missing. Next comes approach 2."
        assert state.lessons[2] == lesson


@pytest.mark.slow
def test_rollouts_under_each_strategy_give_a_labelled_dataset_that_trains():
    chosen = "--tables", "iris", "--families", "ranking", "--variants", 1, "--repeats", 2
    redraft("synth", "tasks", "--builtin", *chosen, "--save-path", "tasks")
    for name in STRATEGIES:
        options = "--strategy", name, "--rounds", 6, "--save-path", f"runs/{name}"
        redraft("synth", "rollouts", "tasks", *options)
    command = "synth", "dataset", "runs", "--validation-share", 0, "--save-path", "data-set"
    card = json.loads(redraft(*command, "--json")[0])
    assert ({run["strategy"] for run in card["runs"]}, card["stand_in"]) == ({*STRATEGIES}, LABEL)
    assert {row["origin"]["stand_in"] for row in rows()} == {LABEL}
    command = "train", "sft", "tiny", "--dataset", "data-set", "--set", "epochs=0.01"
    trained = json.loads(redraft(*command, "--save-path", "tuned", "--json")[0])["training"]
    weights = [message.get("weight", 0) for row in rows() for message in row["messages"]]
    assert trained["turns"] == sum(weights)
