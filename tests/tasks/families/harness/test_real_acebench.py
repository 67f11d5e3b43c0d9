"""The track acebench against EnvScaler's own script, on one scripted endpoint.

TEST_ACEBENCH names a clone of EnvScaler with its `.venv`, in which that script also needs `mpmath`
and `tqdm`. With TEST_WHOLE=1, all 50 tasks run.
"""

import ast
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness_players import (
    call,
    lucky,
    ours,
    reply_with,
    requests,
    survives_kills,
    with_new_ids,
)
from redraft_core.store.record import replay
from support import events, redraft

CLONE, WHOLE = map(os.environ.get, ("TEST_ACEBENCH", "TEST_WHOLE"))
pytestmark = pytest.mark.skipif(not CLONE, reason="TEST_ACEBENCH names no installation")
ENV = {"ACEBENCH": CLONE}
USER = "--roles.user.model", "user"
FIELDS = "model", "messages", "tools", "tool_choice", "temperature", "top_p", "max_tokens"


class Player:
    """Scripted in both roles. The agent makes the calls of a question's first variant."""

    def __init__(self):
        self.first_variants, self.has_been_silent = {}, False
        data = Path(CLONE, "interact_with_env/acebench_env/data")
        for file in sorted(data.glob("task/*.json")):
            answers = (data / "possible_answer" / file.name).read_text().splitlines()
            for line, answer in zip(file.read_text().splitlines(), answers, strict=True):
                task = json.loads(line) | json.loads(answer)
                self.first_variants.setdefault(task["question"].strip(), task)

    def __call__(self, body):
        messages = body["messages"]
        if len(messages) == 1:
            return reply_with("OK")
        if body["model"] == "user":
            own = [text for text in self.first_variants if text in messages[0]["content"]]
            return reply_with(max(own, key=len) if len(messages) == 2 else "finish conversation")
        task = self.first_variants[messages[1]["content"].strip()]
        return self.agent(task["id"], self.steps(task), len(messages) // 2 - 1)

    def agent(self, name, steps, done):
        if name == "agent_multi_step_2":  # Where the harness starts the debugger.
            steps.insert(0, ("turn_on_wifi", {"at": "once"}))
        if name == "agent_multi_turn_22":
            return call(("no_such_tool", {}))
        if name == "agent_multi_turn_28" and not self.has_been_silent:
            self.has_been_silent = True
            return reply_with("")
        if done == len(steps) or (done == 1 and not (lucky(name) or lucky(name, 1))):
            return reply_with("<think>That is all.</think>Task Completed")
        status, reply = call(*steps[done : done + 2])  # Only the first call counts.
        if name == "agent_multi_turn_4":
            reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = "{"
        return status, reply

    def steps(self, task):
        stones = task["mile_stone"]
        found = [("turn_on_wifi", {}), ("login_device", {})] * (
            "BaseApi" in task["involved_classes"]
        )
        for text in stones[0] if isinstance(stones[0], list) else stones:
            with suppress(SyntaxError, ValueError):
                for made in ast.parse(re.sub(r"\b'\b", r"\\'", text.strip())).body[0].value.elts:
                    given = {each.arg: ast.literal_eval(each.value) for each in made.keywords}
                    found.append((made.func.id, given))
        return found


def streaming(player):
    def respond(body):
        status, reply = with_new_ids(player)(body)
        if not body.get("stream"):
            return status, reply
        choice = reply["choices"][0]
        for index, made in enumerate(choice["message"].get("tool_calls", ())):
            made["index"] = index
        choice["delta"] = choice.pop("message")
        return events(reply, "data: [DONE]\n\n")

    return respond


def their_rewards(endpoint, tasks):
    """Runs a copy of `run_main.py`, with its settings edited as its README says."""
    shutil.copytree(Path(CLONE, "interact_with_env"), "own")
    source = Path("own/run_main.py").read_text()
    env = dict.fromkeys(("OPENAI_BASE_URL", "USER_OPENAI_BASE_URL"), endpoint.url)
    env |= dict.fromkeys(("OPENAI_API_KEY", "USER_OPENAI_API_KEY"), "unused")
    for kind in "multi_step", "multi_turn":
        config = {"domain": f"agent_{kind}", "truncated_steps": 20}
        config |= {"user_model": "user", "user_provider": "openai"} if "turn" in kind else {}
        chosen = [task for task in tasks if kind in task]
        edit = f"env_name, env_config, task_ids = 'acebench_{kind}', {config}, {chosen}"
        edit += "; agent_model, infer_mode, num_workers = 'scripted', 'fc', 1"
        Path("own/run_main.py").write_text(source.replace("# print settings", edit))
        subprocess.run(
            [f"{CLONE}/.venv/bin/python", "run_main.py"],
            cwd="own",
            env=os.environ | env,
            input=b"continue\n" * 9,
            capture_output=True,
            check=True,
        )
    played = [
        row for file in Path("own").glob("result/*/*") for row in json.loads(file.read_text())
    ]
    return {row["task_info"]["id"]: row["total_reward"] for row in played}


def test_it_asks_and_scores_as_its_own_script_does(endpoint):
    endpoint.respond = streaming(Player())
    few = [f"agent_multi_step_{n}" for n in (0, 1, 2, 10)]
    few += [f"agent_multi_turn_{n}" for n in (0, 4, 22, 23, 28)]
    flags = () if WHOLE else ("--tasks", ",".join(few))
    result, passed = ours("acebench", endpoint, *USER, *flags, env=ENV)
    passed = {task: is_right for (task, _), is_right in passed.items()}
    our_requests = requests(endpoint, FIELDS)

    endpoint.respond = streaming(Player())
    rewards = their_rewards(endpoint, list(passed))
    print(result["score"], result["interval"], result["endings"], our_requests.total())
    print(passed)
    print(sum(rewards.values()), "of", len(rewards), result["official"]["categories"])
    assert passed.keys() - rewards.keys() == {"agent_multi_turn_4"}  # It crashed, and is left out.
    assert passed == {task: rewards.get(task) == 1 for task in passed}
    assert result["score"] == pytest.approx(100 * sum(rewards.values()) / len(passed))
    assert 15 < result["score"] < 85
    assert (result["track"], result["failed"]) == ("acebench" if WHOLE else "acebench-subset", 0)
    assert (result["endings"]["unusable_reply"], result["endings"]["max_steps"]) == (1, 1)
    assert our_requests == requests(endpoint, FIELDS)


def test_a_kill_repeats_no_recorded_call(endpoint):
    flags = "--tasks", "agent_multi_turn_0", *USER
    signs = "Wi-Fi has been turned on", "Task Completed"
    survives_kills("acebench", endpoint, with_new_ids(Player()), flags, ENV, signs)


@pytest.mark.parametrize("is_confined", [True, False])
def test_what_it_evaluates_reaches_no_file_key_or_network(endpoint, is_confined):
    shutil.copytree(Path(CLONE, "interact_with_env"), "clone/interact_with_env")
    Path("clone/.venv").symlink_to(Path(CLONE, ".venv"))
    Path("link").symlink_to("clone")  # As home folders often are on a cluster.
    (keys := Path("clone/interact_with_env/.env").absolute()).write_text("MY_KEY=sk-secret")
    reach = f"__import__('socket').socket().connect_ex(('127.0.0.1', {endpoint.server_port})) == 0"
    facts = f"(os := __import__('os')).path.exists('{keys}'), {reach}, 'MY_KEY' in os.environ"
    probe = call(("turn_on_wifi", {f") and [{facts}] or dict(x": 0}))  # A name is not escaped.
    endpoint.respond = lambda b: probe if len(b["messages"]) == 2 else reply_with("Task Completed")
    flags = "--tasks", "agent_multi_step_0", "--api-key-env", "MY_KEY"
    flags += () if is_confined else ("--backend", "none")
    ours("acebench", endpoint, *flags, env={"ACEBENCH": "link", "MY_KEY": "sk-secret"})
    seen = replay(Path("run/cases/acebench/agent_multi_step_0/seed-0"))[0].messages[3].content
    assert seen == str([str([not is_confined, not is_confined, False])])
    assert "sk-secret" not in json.dumps(endpoint.bodies)
    assert not any(b"sk-secret" in f.read_bytes() for f in Path("run").rglob("*") if f.is_file())


def test_each_failure_belongs_to_one_party(endpoint):
    player = with_new_ids(Player())

    def respond(body):
        if body["model"] == "user" and len(body["messages"]) == 2:
            return reply_with("", reasoning_content=None)
        if len(body["messages"]) < 4:
            return player(body)
        is_first = "Domino" in body["messages"][1]["content"]
        return (400, "maximum context length exceeded") if is_first else (500, "down")

    endpoint.respond = respond
    words = "eval", "acebench", "--model", "m", "--base-url", endpoint.url, *USER, "--retries", 0
    words += "--tasks", "agent_multi_step_0,agent_multi_step_4,agent_multi_turn_0"
    words += "--save-path", "run", "--json"
    (result,) = json.loads(redraft(*words, env=ENV, status=1)[0])["results"]
    assert (result["endings"], result["score"]) == ({"context_overflow": 1, "failed": 2}, 0)
    endpoint.respond = player
    (result,) = json.loads(redraft(*words, env=ENV)[0])["results"]
    assert result["endings"] == {"context_overflow": 1, "finished": 2}
