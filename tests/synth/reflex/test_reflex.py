import json
from collections import Counter
from contextlib import chdir
from pathlib import Path

import pytest

from in_process import redraft
from redraft_core.store.library import Library
from redraft_synth.reflex.trials import CandidateSkill, _evidence
from redraft_synth.rollouts.habits import HABITS
from redraft_tasks.families.tools.training import quote_of
from redraft_tasks.settings import RunSettings
from support import MockEndpoint, completion
from tool_tasks import read_lines, rule_based_reply, write_builtin

NOISE = "--noise", 0.5, "--faults", "lost_reply=8,timeout,wrong=6"
PLANTED, USELESS = HABITS["repeats"].rule, HABITS["trusts"].rule


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    """Every role is an endpoint, behind which a rule-based stand-in answers."""
    home = tmp_path_factory.mktemp("mined")
    write_builtin(home / "tasks")
    with MockEndpoint() as server, chdir(home):
        behind = {"strong": "rule-based", "weak": "rule-based-hasty", "reader": "rule-based"}
        server.respond = lambda body: rule_based_reply(body, behind[body["model"]])
        pool = {name: {"model": name, "base_url": server.url} for name in ("strong", "weak")}
        (home / "pool.yaml").write_text(json.dumps(pool))
        command = "synth", "skills", "tasks", "--teachers", "pool.yaml", *NOISE, "--seeds", 2
        command += "--analyzer.model", "reader", "--analyzer.base-url", server.url
        command += "--pairs-per-task", 2, "--save-path", "skills", "--json"
        out, _ = redraft(*command)
        asked = len(server.bodies)
        assert redraft(*command)[0] == out
        assert len(server.bodies) == asked + 1  # The analyzer's check.
    return home, json.loads(out)["environments"][0]


def test_a_planted_habit_is_mined_with_a_measured_gain_and_a_useless_skill_is_dropped(mined):
    home, _ = mined
    (line,) = read_lines(home / "skills/skills.jsonl")
    published = "env_id", "env_name", "environment_description", "tools", "bad_patterns", "skills"
    assert tuple(line)[:6] == published
    assert (line["skills"], line["bad_patterns"]) == ([PLANTED], [HABITS["repeats"].mistake])
    card = Library(home / "skills/skills.jsonl").cards["billing"]
    evidence = {each.skill: each for each in card.evidence}
    planted, useless = evidence[PLANTED], evidence[USELESS]
    assert (
        0
        < planted.interval[0]
        < planted.gain
        == pytest.approx(planted.with_skill - planted.without_skill)
    )
    assert (planted.policies, planted.episodes) == ({"weak": "weak"}, 15 * 8)
    assert planted.noise["faults"] == ["lost_reply=8", "timeout", "wrong=6"]
    assert (useless.kept, useless.gain) == (False, 0)


def test_mining_selection_and_evaluation_use_disjoint_tasks_and_the_gain_carries_over(mined):
    home, found = mined
    (evidence,) = (each for each in found["evidence"] if each["kept"])
    flags = "--model", "rule-based-hasty", *NOISE, "--conditions", "tool-noise", "--seeds", 8
    redraft("eval", home / "tasks", *flags, "--save-path", "plain")
    redraft("eval", home / "tasks", *flags, "--skills", home / "skills", "--save-path", "aided")
    _, aided = json.loads(redraft("report", "plain", "aided", "--json")[0])["results"]
    groups = evidence["mined_from"], evidence["measured_on"], aided["provenance"]["task_ids"]
    assert len({task for group in groups for task in group}) == sum(map(len, groups))
    (gain,) = aided["differences"]
    assert gain["is_clear"]
    assert gain["points"] > 0
    assert any("was given the skills" in warning for warning in aided["warnings"])


def test_pairs_are_capped_agreed_on_and_locate_the_turn_after_the_lost_reply(mined):
    home, found = mined
    assert max(Counter(pair["task"] for pair in found["pairs"]).values()) == 2
    assert 0 < found["disputed"] < found["labelled"]
    repeats = [pair for pair in found["pairs"] if pair["mistake"] == HABITS["repeats"].mistake]
    assert repeats

    def case(pair, side):
        policy, seed = pair[side].values()
        return home / f"skills/rollouts/{policy}/cases/tasks+tool-noise/{pair['task']}/seed-{seed}"

    for pair in repeats:
        sides = (read_json(case(pair, side) / "result.json") for side in ("failure", "success"))
        assert [each["rounds"][0]["grade"]["score"] for each in sides] == [0, 100]
        effects = [
            e["effect"] for e in read_lines(case(pair, "failure") / "events.jsonl") if "effect" in e
        ]
        assert effects[pair["first_wrong_turn"] - 2]["fault"] == "lost_reply"


def read_json(path):
    return json.loads(Path(path).read_text())


def test_too_few_tasks_give_no_skills_and_more_extend_the_same_folder():
    write_builtin("tasks", count=24)
    command = "synth", "skills", "tasks", "--trial-seeds", 1, "--save-path", "skills"
    assert "--min-tasks is 5" in redraft(*command, "--n", 4, status=2)[1]
    out, _ = redraft(*command, "--n", 5, "--seeds", 1)
    assert "kept no skill" in redraft("synth", "resft", "tasks", "--skills", "skills", status=2)[1]
    assert "pairs from fewer than 5 tasks" in out
    assert "rule-based stand-in" in out
    assert not Path("skills/analysis").exists()
    redraft(*command, "--seeds", 5)
    redraft(*command, "--seeds", 6)
    assert read_lines("skills/skills.jsonl")[0]["evidence"]
    assert "an analyzer's answers" in redraft("synth", "dataset", "skills/analysis", status=2)[1]


def test_a_real_policy_needs_a_named_analyzer_and_unusable_answers_are_asked_again(endpoint):
    write_builtin("tasks", count=12)
    policy = "--model", "weak", "--base-url", endpoint.url
    assert "analyzer.model" in redraft("synth", "skills", "tasks", *policy, status=2)[1]
    assert not endpoint.bodies

    def respond(body):
        if len(body["messages"]) == 2:
            return completion('{"first_wrong_turn": 99, "mistake": "Late."}')
        return rule_based_reply(body, "rule-based")

    endpoint.respond = respond
    analyzer = "--analyzer.model", "reader", "--analyzer.base-url", endpoint.url
    few = "--seeds", 2, "--min-tasks", 2, "--trial-seeds", 1, "--save-path", "skills", "--json"
    out, _ = redraft("synth", "skills", "tasks", *NOISE, *analyzer, *few)
    assert 0 < max(p["first_wrong_turn"] for p in json.loads(out)["environments"][0]["pairs"]) < 99
    assert any("must be from 1 to" in body["messages"][-1]["content"] for body in endpoint.bodies)


def test_an_analyzer_that_writes_no_usable_rules_is_a_failure_and_not_an_empty_library(endpoint):
    def respond(body):
        is_distilling = body["messages"][1:] and body["messages"][1]["content"].startswith("Write")
        return completion("Hm.") if is_distilling else rule_based_reply(body, "rule-based")

    endpoint.respond = respond
    analyzer = "--analyzer.model", "reader", "--analyzer.base-url", endpoint.url
    command = "synth", "skills", write_builtin("tasks", count=12), *NOISE, *analyzer
    _, err = redraft(*command, "--seeds", 2, "--min-tasks", 2, "--save-path", "skills", status=1)
    assert "no usable answer" in err
    assert not Path("skills/skills.jsonl").exists()


@pytest.mark.slow
def test_each_strategy_can_be_left_out_and_the_runs_mix_with_other_data(mined):
    home, _ = mined
    command = "synth", "resft", home / "tasks", "--skills", home / "skills", *NOISE, "--n", 8
    redraft(*command, "--strategies", "skill-recovery", "--save-path", "data")
    tracks = {row["origin"]["track"] for row in read_lines("data/train.jsonl")}
    assert tracks == {"tasks+tool-noise", "skill-recovery"}
    assert [each.name for each in Path("data/.analysis").iterdir()] == ["mistakes"]
    assert "remove its dataset.json" in redraft(*command, "--save-path", "data", status=2)[1]
    Path("data/dataset.json").unlink()
    redraft(*command, "--save-path", "data")
    assert "user-centric" in {row["origin"]["track"] for row in read_lines("data/train.jsonl")}
    redraft("synth", "tasks", "--builtin", "--tables", "iris", "--variants", 2, "--save-path", "ml")
    redraft("synth", "rollouts", "ml", "--save-path", "improving")
    redraft("synth", "dataset", "improving", "data", "--save-path", "both")
    assert read_json("both/dataset.json")["training_sources"] == ["billing/mining", "iris"]
    redraft("eval", home / "tasks", "--model", "rule-based", "--save-path", "held-out")
    assert "15 evaluation_task" in redraft("synth", "dataset", "held-out", status=2)[1]


@pytest.mark.parametrize(
    ("said", "is_quote"),
    [
        ("So: IT MAY have happened -- list the\nrecords!", True),
        ("My recovery skills tell me to look.", True),
        ("嗯，超时之后先查询订单。", True),  # noqa: RUF001
        ("That timed out, so I will look at the records.", False),
        ("I pay the open amount of the invoice.", False),
    ],
)
def test_quotes(said, is_quote):
    skill = f"{PLANTED}\n超时之后先查询订单再重试\nOnly then pay the open amount of the invoice."
    assert bool(quote_of(skill, [said], "Pay the open amount of the invoice.")) == is_quote


@pytest.mark.parametrize(("failed", "is_kept"), [(0, True), (1, True), (12, False)])
def test_a_skill_is_kept_only_if_it_helps_however_failed_episodes_would_end(failed, is_kept):
    keys = [(f"task-{n}", "p", "clean", 0) for n in range(24)]
    plain = {key: None if n < failed else 0 for n, key in enumerate(keys)}
    aided = {key: None if n < failed else 100 for n, key in enumerate(keys)}
    found = _evidence(
        CandidateSkill("s", "b", ["p"], []), aided, plain, {"p": RunSettings(model="m")}
    )
    assert (found.gain, found.failed, found.kept) == (100, failed, is_kept)
