"""Our figures against those of the real harnesses' own commands, on one scripted endpoint.

TEST_BFCL_EVAL names a virtual environment with `bfcl-eval`, and TEST_TAU2_BENCH a clone of
tau2-bench with its `.venv`. With TEST_WHOLE=1, all of BFCL and all of retail run.
"""

import ast
import csv
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness_players import Tau2Player, call, lucky, ours, reply_with, requests, with_new_ids

BFCL, TAU2, WHOLE = map(os.environ.get, ("TEST_BFCL_EVAL", "TEST_TAU2_BENCH", "TEST_WHOLE"))
# The registry's one entry for a plain chat endpoint. Only its name reaches the endpoint.
PLAIN_CHAT = "openbmb/MiniCPM-SALA-FC"
NOTE = "A scripted note."


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class BfclPlayer:
    """Scripted: it looks the answer up, and gives it for three questions in five."""

    def __init__(self, data):
        self.answers = {}
        for file in sorted(data.glob("possible_answer/BFCL_v4_*.json")):
            for entry, answer in zip(lines(data / file.name), lines(file), strict=True):
                turns = [[m for m in turn if m["role"] == "user"] for turn in entry["question"]]
                truths = answer["ground_truth"] if "turn" in file.name else [answer["ground_truth"]]
                for turn, truth in zip(turns, truths, strict=False):
                    if turn:
                        self.answers[turn[-1]["content"]] = file.name, truth

    def __call__(self, body):
        messages, tools = body["messages"], [tool["function"] for tool in body.get("tools", ())]
        schemas = {tool["name"]: list(tool["parameters"]["properties"]) for tool in tools}
        first, last = messages[0]["content"], messages[-1]
        file, truth = self.answers.get(last["content"], ("", None))
        writers = sorted(schemas.keys() & {"core_memory_add", "memory_append"})
        if last["role"] != "user":
            return reply_with("Done.")
        if writers and "memory" not in file:
            texts = {"key": "note", "value": NOTE, "text": NOTE}
            return call((writers[0], {name: texts[name] for name in schemas[writers[0]]}))
        if not truth:
            return (
                call((tools[0]["name"], {})) if tools and lucky(last) else reply_with("I cannot.")
            )
        if not lucky(first if "turn" in file else last, len(tools)):
            return reply_with("I do not know.")
        if "memory" in file or "web_search" in file:
            return reply_with(truth[0] if NOTE in first or not writers else "I have forgotten.")
        if "turn" in file:
            return call(*(self._written(text, schemas) for text in truth))
        chosen = ((name, self._first(given)) for each in truth for name, given in each.items())
        return call(*((name.replace(".", "_"), given) for name, given in chosen))

    def _first(self, choices):
        return {name: each[0] for name, each in choices.items() if each and each[0] != ""}

    def _written(self, text, schemas):
        made = ast.parse(text).body[0].value
        given = dict(zip(schemas.get(made.func.id, ()), made.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in made.keywords}
        return made.func.id, {name: ast.literal_eval(value) for name, value in given.items()}


@pytest.mark.skipif(not BFCL, reason="TEST_BFCL_EVAL names no installation")
def test_bfcl_asks_and_scores_as_its_own_commands_do(endpoint, tmp_path):
    (data,) = Path(BFCL).glob("lib/*/site-packages/bfcl_eval/data")
    endpoint.respond = with_new_ids(BfclPlayer(data))
    env = {"BFCL_EVAL": BFCL, "SERPAPI_API_KEY": "unused"}  # The player never searches.
    few = "--tasks", "single_turn,multi_turn,web_search,memory_kv,memory_rec_sum", "--n", 5
    result, passed = ours("bfcl", endpoint, *(() if WHOLE else few), env=env)
    our_requests = requests(endpoint)

    chosen = {}
    for task, _ in passed:
        chosen.setdefault(task.rpartition("_")[0], []).append(task)
    for category in {"memory_kv", "memory_rec_sum"}:
        filling = lines(data / "memory_prereq_conversation/memory_customer.json")
        chosen[category] += [entry["id"].replace("memory", category) for entry in filling]
    Path("test_case_ids_to_generate.json").write_text(json.dumps(chosen))
    env |= {"BFCL_PROJECT_ROOT": str(tmp_path), "OPENAI_BASE_URL": endpoint.url}
    for command in (
        ["generate", "--num-threads", "4", *([] if WHOLE else ["--run-ids"])],
        ["evaluate", *([] if WHOLE else ["--partial-eval"])],
    ):
        subprocess.run(
            [f"{BFCL}/bin/bfcl", *command, "--model", PLAIN_CHAT, "--test-category", "all_scoring"],
            env=os.environ | env | {"OPENAI_API_KEY": "unused"},
            stdout=subprocess.DEVNULL,
            check=True,
        )

    wrong, categories = set(), result["official"]["categories"]
    theirs = {}
    for file in Path("score").rglob("*_score.json"):
        head, *rest = lines(file)
        wrong |= {entry["id"] for entry in rest}
        name = file.name.removeprefix("BFCL_v4_").removesuffix("_score.json")
        theirs[name + "-subset" * (not WHOLE)] = 100 * head["accuracy"]
    print(result["track"], result["score"], result["interval"], len(wrong), len(passed), theirs)
    assert {task for (task, _), is_right in passed.items() if not is_right} == wrong
    assert 0.2 < len(wrong) / len(passed) < 0.8
    assert {name: own["1"]["success"] for name, own in categories.items()} == pytest.approx(theirs)
    assert result["track"] == ("bfcl" if WHOLE else "bfcl-subset")
    if WHOLE:
        with Path("score/data_overall.csv").open() as file:
            (row,) = csv.DictReader(file)
        figures = {name: rate["success"] for name, rate in result["official"]["parts"].items()}
        print(figures, row)
        columns = "Non-Live AST Acc", "Live Acc", "Irrelevance Detection", "Multi Turn Acc"
        columns += "Web Search Acc", "Memory Acc", "Overall Acc"
        shown = [f"{figure:.2f}%" for figure in (*figures.values(), result["score"])]
        assert shown == [row[column] for column in columns]
    their_requests = requests(endpoint)
    print(our_requests.total(), their_requests.total(), (our_requests - their_requests).total())
    assert not (our_requests - their_requests) + (their_requests - our_requests)


@pytest.mark.skipif(not TAU2, reason="TEST_TAU2_BENCH names no installation")
def test_tau2_asks_and_scores_as_its_own_command_does(endpoint, tmp_path):
    tasks = json.loads(Path(TAU2, "data/tau2/domains/retail/tasks.json").read_text())
    endpoint.respond = with_new_ids(Tau2Player({task["id"]: task for task in tasks}))
    size = 114 if WHOLE else 6
    flags = "--tasks", "retail", "--n", size, "--seeds", 2, "--roles.user.model", "user"
    flags += "--judge-model", "judge", "--judge-base-url", endpoint.url
    result, passed = ours("tau2", endpoint, *flags, env={"TAU2_BENCH": TAU2})
    our_requests = requests(endpoint)

    env = dict.fromkeys(("OPENAI_API_BASE", "OPENAI_BASE_URL"), endpoint.url)
    env = os.environ | env | {"OPENAI_API_KEY": "unused", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    command = f"run --domain retail --num-tasks {size} --num-trials 2 --save-to {tmp_path}/own"
    command += " --agent-llm openai/scripted --user-llm openai/user"
    subprocess.run(
        [f"{TAU2}/.venv/bin/tau2", *command.split()], env=env, stdout=subprocess.DEVNULL, check=True
    )
    program = (
        "import json, pathlib; from tau2.metrics.agent_metrics import Results, compute_metrics; "
        "results = Results.load(pathlib.Path('own/results.json')); "
        "print(json.dumps(compute_metrics(results).pass_hat_ks))"
    )
    said = subprocess.check_output([f"{TAU2}/.venv/bin/python", "-c", program], env=env, text=True)
    theirs = {k: 100 * share for k, share in json.loads(said).items()}

    played = json.loads(Path("own/results.json").read_text())["simulations"]
    rewards = {(f"retail_{s['task_id']}", s["trial"]): s["reward_info"]["reward"] for s in played}
    own = result["official"]["categories"]["retail" if WHOLE else "retail-subset"]
    print(own, theirs, sum(passed.values()), len(passed), our_requests.total())
    assert passed == {case: reward == 1 for case, reward in rewards.items()}
    assert 0.2 < sum(passed.values()) / len(passed) < 0.8
    assert {k: rate["success"] for k, rate in own.items()} == pytest.approx(theirs)
    assert result["track"] == "tau2-subset"
    assert set(result["spending"]["usage"]) == {"agent", "user", "judge"}
    assert our_requests == requests(endpoint)


@pytest.mark.skipif(not TAU2, reason="TEST_TAU2_BENCH names no installation")
def test_tau2_reads_a_verdict_in_a_code_fence(endpoint):
    def respond(body):
        if "expectedOutcome" not in body["messages"][0]["content"]:
            return reply_with("###STOP###")
        verdict = {"expectedOutcome": "", "reasoning": "```", "metExpectation": False}
        return reply_with(f"```json\n{json.dumps({'results': [verdict]})}\n```")

    endpoint.respond = respond
    flags = "--tasks", "retail_113", "--roles.user.model", "user"
    flags += "--judge-model", "judge", "--judge-base-url", endpoint.url
    result, _ = ours("tau2", endpoint, *flags, env={"TAU2_BENCH": TAU2})
    assert (result["failed"], result["endings"]) == (0, {"user_stop": 1})
    assert "NL_ASSERTION" in next(Path("run").rglob("result.json")).read_text()
