import json
from pathlib import Path

import pytest

from faults import is_check
from in_process import redraft
from redraft_synth.expel.rules import Operation, read_operations, revised
from redraft_tasks.families.tools.baselines.experience import Rule
from support import MockEndpoint, calling, completion
from tool_tasks import write_builtin, write_counter


def rules_of(**votes):
    return [Rule(text, count) for text, count in votes.items()]


@pytest.mark.parametrize(
    ("operations", "after"),
    [
        ([("agree", 2), ("ADD", None, " c\n")], {"b": 3, "a": 2, "c": 2}),
        ([("remove", 1), ("edit", 2, "d")], {"d": 3, "a": 1}),
        ([("remove", 1), ("remove", 1), ("add", None, "A")], {"b": 2, "a": 1}),
        ([("edit", 1, "b")], {"b": 3, "a": 2}),
        ([("agree", 3), ("agree", 0), ("edit", 1), ("add",), ("burn", 1)], {"a": 2, "b": 2}),
        ([("add", None, text) for text in "cdefg"], dict.fromkeys("abcdef", 2)),
    ],
)
def test_operations_vote_on_the_rules(operations, after):
    given = [Operation(*each) for each in operations]
    assert revised(rules_of(a=2, b=2), given, 20) == rules_of(**after)


def test_a_rule_goes_at_no_votes_sooner_in_a_crowded_list_and_the_list_has_an_end():
    assert revised(rules_of(a=1), [Operation("remove", 1)], 20) == []
    crowd = [Rule(str(n), 3) for n in range(11)]
    assert revised(crowd[:6], [Operation("remove", 1)], 1) == crowd[1:6]
    assert revised(crowd, [Operation("add", text="new")], 1) == crowd


def test_operations_without_their_list_count_but_not_the_prompts_placeholder():
    said = (
        '[operations]\n{"do": "add", "text": "When ..., ..."}\n'
        + '{"do": "agree", "rule": 1}\n' * 2
    )
    assert revised(rules_of(a=2), read_operations(said), 20) == rules_of(a=3)
    assert "operations" in read_operations('{"found": "Nothing."}')


class Learner:
    """Counts to 3 only once it has a note or a rule. Its first revision is unusable."""

    def __call__(self, body):
        first, last = (body["messages"][at]["content"] for at in (0, -1))
        if body.get("tools"):
            if body["messages"][-1]["role"] == "tool":
                return completion("Done.")
            return calling(("add", {"amount": 3 if "all three" in first else 1}))
        if not first.startswith("You keep"):
            return completion("I will add all three.")
        if "There are none yet" in last:
            return completion('{"operations": [{"do": "agree", "rule": 1}]}')
        added = {"do": "add", "text": "Add all three."} if "no rule yet" in last else None
        return completion(json.dumps({"operations": [added or {"do": "agree", "rule": 1}]}))


def write_tasks():
    for number, split in enumerate(["mining"] * 3 + ["evaluation"]):
        folder = write_counter(f"tasks/{number}", split=split, source=split)
        (folder / "state.json").write_text(json.dumps({"total": 0, "log": [number]}))


def test_experience_resumes_under_one_cap_and_helps_in_an_environment_that_it_never_saw():
    write_tasks()
    with MockEndpoint() as endpoint:
        endpoint.respond = Learner()
        model = "--model", "m", "--base-url", endpoint.url
        prices = "--input-price", 0, "--output-price", 1e6 / 3  # Each reply costs 1.
        gather = "synth", "experience", "tasks", *model, *prices, "--noise", 0, "--save-path", "e"
        for cap in 16.5, 16.5:
            assert "17" in redraft(*gather, "--spending-cap", cap, status=1)[1]
        found = json.loads(redraft(*gather, "--json")[0])
        assert [found[key] for key in ("solved", "pairs", "batches")] == [3, 3, 1]
        assert found["rules"] == [{"text": "Add all three.", "votes": 5}]
        redraft(*gather, "--successes-per-batch", 2)
        asked = [body for body in endpoint.bodies if not is_check(body)]
        revisions = [
            body for body in asked if body["messages"][0]["content"].startswith("You keep")
        ]
        assert len(revisions) == 4 + 1 + 2  # One was asked again, and the new batches.
        assert "I will add" not in repr(revisions) + Path("e/experience.json").read_text()
        redraft("eval", "tasks", *model, "--save-path", "plain")
        redraft("eval", "tasks", *model, "--experience", "e", "--save-path", "expel")
        mining = "eval", "tasks", *model, "--experience", "e", "--split", "mining"
        assert "was gathered on 3 of the tasks" in redraft(*mining, status=2)[1]
    plain, expel = json.loads(redraft("report", "plain", "expel", "--json")[0])["results"]
    assert (plain["score"], [gap["points"] for gap in expel["differences"]]) == (0, [100])
    assert any(
        "1 of 1 case ran in environments that it never" in each for each in expel["warnings"]
    )
    for run in "e", "expel":
        assert "no training data" in redraft("synth", "dataset", run, status=2)[1]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("tasks --split all", "kept for evaluation"),
        ("tasks --tasks 0,3", "3 is kept for evaluation"),
        ("tasks/3", "3 is kept for evaluation"),
        ("tasks --rounds 2", "Set only --reflections"),
    ],
)
def test_evaluation_tasks_are_never_experience(arguments, said):
    write_tasks()
    assert said in redraft("synth", "experience", *arguments.split(), status=2)[1]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (completion("No."), "3 of 3 revisions got no usable answer"),
        ((400, {"error": {"message": "maximum context length is 9 tokens"}}), "do not fit"),
    ],
)
def test_an_analyzer_that_cannot_answer_leaves_no_experience(reply, said):
    write_tasks()
    with MockEndpoint() as policy, MockEndpoint() as analyzer:
        policy.respond = Learner()
        analyzer.respond = lambda body: completion() if is_check(body) else reply
        models = "--model", "m", "--base-url", policy.url
        models += "--analyzer.model", "a", "--analyzer.base-url", analyzer.url
        flags = "--noise", 0, "--save-path", "e"
        assert said in redraft("synth", "experience", "tasks", *models, *flags, status=1)[1]
    assert not Path("e/experience.json").exists()


def test_the_stand_ins_learn_a_rule_and_are_labelled():
    write_builtin("tasks", count=8)
    flags = "--model", "rule-based-timid", "--noise", 0.5, "--faults", "connection"
    out, _ = redraft("synth", "experience", "tasks", *flags, "--save-path", "e")
    assert "retry it a few times" in out
    assert "rule-based stand-in" in out
    out, _ = redraft("eval", "tasks", *flags, "--experience", "e")
    assert "its experience comes from a stand-in" in out


def test_an_experience_without_rules_says_so():
    write_builtin("tasks", count=2)
    assert "kept no rule" in redraft("synth", "experience", "tasks", "--noise", 0)[1]
