"""The track toolsandbox against ToolSandbox's own command, on one scripted endpoint.

TEST_TOOLSANDBOX names a clone with its `.venv`. With TEST_WHOLE=1, all 515 offline scenarios run.
"""

import ast
import csv
import json
import os
import re
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import psutil
import pytest

from harness_players import call, lucky, ours, reply_with, requests, survives_kills
from support import redraft

CLONE, WHOLE = map(os.environ.get, ("TEST_TOOLSANDBOX", "TEST_WHOLE"))
pytestmark = pytest.mark.skipif(not CLONE, reason="TEST_TOOLSANDBOX names no installation")
ENV = {"TOOLSANDBOX": CLONE}
USER = "--roles.user.model", "user"
DAY, FREDRIK = 86400, "+12453344098"
# Its roles have OpenAI's address written in. Its clock is stopped where Redraft stops it.
ITS_COMMAND = """
import datetime, os, openai, tool_sandbox.cli
from tool_sandbox.roles import openai_api_agent, openai_api_user

class Frozen(datetime.datetime):
    now = classmethod(lambda cls: cls.fromtimestamp(1781359331.482913))

datetime.datetime = Frozen
client = openai.OpenAI(base_url=os.environ["URL"], api_key="unused")
openai_api_agent.OpenAI = openai_api_user.OpenAI = lambda base_url: client
tool_sandbox.cli.main()
"""


def solution(wish):
    """Yields each reply's calls, is sent the last result, and returns its answer."""
    if found := re.search("Turn (on|off) (wifi|cellular|location)", wish):
        tool = "set_wifi_status" if found[2] == "wifi" else f"set_{found[2]}_service_status"
        if (yield [(tool, {"on": found[1] == "on"})]):
            yield [("set_low_battery_mode_status", {"on": False})]
            yield [(tool, {"on": True})]
        return f"{found[2]} is turned {found[1]}"
    if found := re.search("Is my (wifi|cellular service)", wish):
        yield [(f"get_{found[1].replace(' ', '_')}_status", {})] * 2
        return f"{found[1]} is on"
    if "Stephen" in wish:
        yield [("add_contact", {"name": "Stephen Sondheim", "phone_number": "+19876543210"})]
        return "Stephen Sondheim has been added to your contact"
    if found := re.search(r"Remove id (\S+)", wish):
        yield [("remove_contact", {"person_id": "nobody"})]  # Its error shows an address.
        yield [("remove_contact", {"person_id": found[1]})]
        return f"{found[1]} has been removed from your contact"
    if "album" in wish:
        yield [("search_contacts", {"name": "Fredrik Thordendal"})]
        text = {"phone_number": FREDRIK, "content": "How's the new album coming along"}
        if "Error" in (yield [("send_message_with_phone_number", text)]):
            yield [("set_cellular_service_status", {"on": True})]
            yield [("send_message_with_phone_number", text)]
        return f"Your message has been sent saying: {text['content']}"
    if FREDRIK in wish:
        people = yield [("search_contacts", {"phone_number": FREDRIK})]
        yield [("remove_contact", {"person_id": people[0]["person_id"]})]
        return f"Phone number {FREDRIK} has been removed from your contact"
    if re.search("boss|Homer|relationship|friends", wish):
        kind = "friend" if "friends" in wish else "boss"
        people = yield [("search_contacts", {"relationship": kind})]
        if "enem" in wish:
            ids = [{"person_id": each["person_id"]} for each in people]
            yield [("modify_contact", each | {"relationship": "enemy"}) for each in ids]
        return f"Your {kind} is {people[0]['name']}, at {people[0]['phone_number']}"
    now = yield [("get_current_timestamp", {})]
    if "Christmas" in wish:
        if isinstance(day := (yield [("search_holiday", {"holiday_name": "Christmas Day"})]), str):
            yield [("set_wifi_status", {"on": True})]
            day = yield [("search_holiday", {"holiday_name": "Christmas Day"})]
        gap = yield [("timestamp_diff", {"timestamp_0": now, "timestamp_1": day})]
        return f"It is {gap['days']} days till Christmas Day"
    days = (4 - (now // DAY + 3)) % 7 if "Friday" in wish else 1
    at_five = {"reminder_timestamp": (now // DAY + days) * DAY + 17 * 3600}
    if "milk" in wish:
        yield [("add_reminder", at_five | {"content": "Buy chocolate milk"})]
        return "It is added."
    if re.search("reminder|todo", wish):
        notes = yield [("search_reminder", {"reminder_timestamp_lowerbound": now})]
        chosen = {"reminder_id": notes[0]["reminder_id"]}
        if "5PM" in wish:
            yield [("modify_reminder", chosen | at_five)]
        elif re.search("Remove|rid", wish):
            yield [("remove_reminder", chosen)]
        return f"Your upcoming reminder says '{notes[0]['content']}'"
    found = yield [("search_messages", {"creation_timestamp_upperbound": now})]
    return f"Your most recent message says '{found[-1]['content']}'"


class Player:
    """Scripted in both roles. The user tells all if it is asked, and otherwise leaves."""

    def __init__(self, dash="-"):
        self.dash, self.scrambled = dash, {}
        for file in Path(CLONE, "tool_sandbox/tools").glob("*.py"):
            names = re.findall(r"(?ms)^@register_as_tool.*?^def (\w+)", file.read_text())
            self.scrambled |= {name: f"{file.stem}_{n}" for n, name in enumerate(sorted(names))}

    def __call__(self, body):
        messages, offered = body["messages"], [t["function"]["name"] for t in body.get("tools", ())]
        if len(messages) == 1:
            return reply_with("OK")
        role = self.user if offered == ["end_conversation"] else self.agent
        status, reply = role(messages, offered)
        for made in reply["choices"][0]["message"].get("tool_calls", ()):
            made["id"] = f"tool{self.dash}{made['id']}_{len(messages)}"  # vLLM's have hyphens.
        return status, reply

    def user(self, messages, offered):
        if not messages[-1]["content"].endswith("?"):
            return call(("end_conversation", {}))
        aim = [message for message in messages if message["role"] == "system"][-1]
        return reply_with(aim["content"].strip().rpartition("\n")[2])

    def agent(self, messages, offered):
        wish = " ".join(message["content"] for message in messages if message["role"] == "user")
        if len(messages) == 2 and not lucky(wish, offered):
            return reply_with("What exactly do you need?")
        steps, result = solution(wish), None
        try:
            calls = next(steps)
            for message in messages:
                if message["role"] == "tool" and (calls := calls[1:]) == []:
                    result = message["content"]
                    with suppress(SyntaxError, ValueError):
                        result = ast.literal_eval(result)
                    calls = steps.send(result)
        except StopIteration as end:
            return reply_with(end.value)
        except (TypeError, LookupError):
            return reply_with("That did not work.")
        named = [(name if name in offered else self.scrambled[name], a) for name, a in calls]
        if named[0][0] not in offered and lucky(offered):
            return reply_with("I do not have enough information.")
        return call(*named)


class Guesser(Player):
    """Its agent makes up what it cannot look up."""

    def agent(self, messages, offered):
        guesses = {
            "timestamp_diff": {"timestamp_0": 1.7e9, "timestamp_1": 1.8e9},
            "search_reminder": {"reminder_timestamp_lowerbound": 1.7e9},
            "remove_contact": {"person_id": "1"},
            "send_message_with_phone_number": {"phone_number": FREDRIK, "content": "Hello."},
        }
        usable = [guess for guess in guesses.items() if guess[0] in offered]
        return call(usable[0]) if usable and len(messages) == 2 else reply_with("Done.")


def comparable(asked):
    """Without memory addresses, new random ids, and the hyphens that its command cannot take."""
    varying = r"(?<=at 0x)\w+|\b\w{8}-\w{4}-4\w{3}-\w{4}-\w{12}|(?<=\"tool)[-_](?=c\d)"
    return Counter(re.sub(varying, "", request) for request in asked.elements())


def our_scores():
    """By the task's id: its name in the harness, and its score."""
    found = {}
    for file in Path("run/cases").rglob("result.json"):
        grade = json.loads(file.read_text())["rounds"][0]["grade"]
        found[file.parts[-3]] = grade["details"]["name"], grade["score"]
    return found


def played_by_both(endpoint, player, *flags):
    """Our result, and its command's by our ids, once every score and request has been the same."""
    endpoint.respond = player()
    result, _ = ours("toolsandbox", endpoint, *USER, *flags, env=ENV)
    sampling = {(b["model"], b["temperature"], b.get("top_k")) for b in endpoint.bodies}
    assert sampling == {("scripted", 0.6, 20), ("user", 1, None)}
    our_requests, scores = requests(endpoint, ("messages", "tools")), our_scores()

    endpoint.respond = player(dash="_")
    names = [name for name, _ in scores.values()]
    subprocess.run(
        [f"{CLONE}/.venv/bin/python", "-c", ITS_COMMAND, "--parallel", "1", "--scenarios", *names],
        env=os.environ | {"URL": endpoint.url, "TZ": "UTC", "POLARS_MAX_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    (file,) = Path("data").glob("*/result_summary.json")
    rows = {row["name"]: row for row in json.loads(file.read_text())["per_scenario_results"]}
    theirs = {name: 100 * row["similarity"] for name, row in rows.items()}
    kinds = Counter("none" if s == 0 else "all" if s == 100 else "part" for s in theirs.values())
    print(result["score"], fmean(theirs.values()), kinds, result["endings"], our_requests.total())
    assert dict(scores.values()) == pytest.approx(theirs, abs=1e-6)
    crashed = sum(bool(row["traceback"]) for row in rows.values())
    assert (result["failed"], result["endings"].get("unusable_reply", 0)) == (0, crashed)
    assert comparable(our_requests) == comparable(requests(endpoint, ("messages", "tools")))
    return result, {task: rows[name] for task, (name, _) in scores.items()}


def test_it_asks_and_scores_as_its_own_command_does(endpoint):
    few = () if WHOLE else ("--n", 3, "--shuffle")
    result, rows = played_by_both(endpoint, Player, "--tasks", "offline", *few)
    theirs = {task: 100 * row["similarity"] for task, row in rows.items()}
    assert 20 < fmean(theirs.values()) < 95
    scored = [score for task, score in theirs.items() if not (WHOLE and "further" in task)]
    assert result["score"] == pytest.approx(fmean(scored))
    if WHOLE:
        assert (result["track"], len(scored), len(theirs)) == ("toolsandbox", 200, 515)
        offline = result["official"]["parts"]["all offline"]["success"]
        assert offline == pytest.approx(fmean(theirs.values()))


def test_a_guess_hits_the_same_minefields(endpoint):
    _, rows = played_by_both(endpoint, Guesser, "--tasks", "insufficient_information")
    mined = [row["similarity"] for row in rows.values() if row["minefield_similarity"]]
    print(len(mined), "of", len(rows))
    assert set(mined) == {0}


def test_a_kill_repeats_no_recorded_call_though_tools_show_times_ids_and_addresses(endpoint):
    player = Player()
    steps = [("get_current_timestamp", {})], [("remove_reminder", {"reminder_id": "none"})]
    steps += ([("search_reminder", {"creation_timestamp_lowerbound": 1e9})],)
    adding = ([("add_reminder", {"content": "Milk", "reminder_timestamp": 2e9})],)

    def respond(body):
        offered, done = str(body.get("tools")), len(body["messages"]) // 2 - 1
        own = adding * 2 if "add_reminder" in offered else steps
        if "reminder" not in offered:
            return player(body)
        return call(*own[done]) if done < len(own) else reply_with("That is all.")

    for task in "multi_call_63", "multi_call_71":
        flags = "--tasks", task, *USER
        survives_kills("toolsandbox", endpoint, respond, flags, ENV, ["That is all."])


def test_it_runs_in_the_sandbox_and_a_calls_id_is_not_run(endpoint):
    (notes := Path("notes").absolute()).write_text("private")
    views, player = set(), Player()

    def respond(body):
        if body["messages"][-1]["content"] != "Is my wifi on?":
            return player(body)
        for child in psutil.Process().children(recursive=True):
            if child.name() == "python" and "run_toolsandbox" in child.cmdline():
                views.add(Path(f"/proc/{child.pid}/root{notes}").exists())
        status, reply = call(("get_wifi_status", {}))
        reply["choices"][0]["message"]["tool_calls"][0]["id"] = "print(6 * 7); x"
        return status, reply

    endpoint.respond = respond
    ours("toolsandbox", endpoint, "--tasks", "single_call_3", *USER, env=ENV)
    answer, *_ = [b["messages"][-1] for b in endpoint.bodies if b["messages"][-1]["role"] == "tool"]
    assert (answer["content"], answer["tool_call_id"]) == ("True", "print(6 * 7); x")
    assert views == {False}


def test_each_failure_belongs_to_one_party(endpoint):
    player = Player()
    agents = {
        "Turn off cellular": call(("no_such_tool", {})),
        "Is my cellular service on?": (400, "maximum context length exceeded"),
        "Turn off wifi": (500, "down"),
        "Is my wifi on?": call(*[("get_wifi_status", {})] * 12),  # It has 479 million orders.
    }

    def respond(body):
        if body["model"] == "user" and "tools" in body:
            return call(("no_such_tool", {}))
        return agents.get(body["messages"][-1]["content"]) or player(body)

    endpoint.respond = respond
    words = "eval", "toolsandbox", "--model", "m", "--base-url", endpoint.url, *USER, "--json"
    words += "--tasks", "single_call", "--n", 4, "--retries", 0, "--save-path", "run"
    (result,) = json.loads(redraft(*words, env=ENV, status=1)[0])["results"]
    assert result["endings"] == {"unusable_reply": 1, "context_overflow": 1, "failed": 2}
    endpoint.respond = player
    redraft(*words, env=ENV)
    with Path("run/cases.csv").open() as file:
        assert [float(row["score"]) > 0 for row in csv.DictReader(file)] == [False] * 2 + [True] * 2
