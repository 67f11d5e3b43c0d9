"""Scripted models for the real harnesses, and the means to compare two runs against them."""

import csv
import json
import re
import tempfile
import threading
import zlib
from collections import Counter
from pathlib import Path

from support import completion, redraft, start, wait_for

ORDER_ID = re.compile(r"\bO[TIO][0-9a-f]{10}\b")
PAID = "Payment successful"


def lucky(*about):
    return zlib.crc32(json.dumps(about).encode()) % 5 < 3


def reply_with(text, *reason, **more):
    status, body = completion(text, *reason, role="assistant", **more)
    return status, body | {"model": "scripted"}


def call(*pairs):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
        for n, (name, a) in enumerate(pairs)
    ]
    return reply_with(None, "tool_calls", tool_calls=made)


def with_new_ids(player):
    """As a real server's. Redraft would rename an id that repeats, and a harness would not."""

    def respond(body):
        status, reply = player(body)
        for made in reply["choices"][0]["message"].get("tool_calls", ()):
            made["id"] += f"_{len(body['messages'])}"
        return status, reply

    return respond


def requests(endpoint, fields=("messages", "tools", "temperature", "seed")):
    """What the endpoint has been asked since the last time, without Redraft's checks of it."""
    asked = [body for body in endpoint.bodies if "word OK" not in str(body["messages"][0])]
    endpoint.bodies.clear()
    return Counter(json.dumps([body.get(key) for key in fields], sort_keys=True) for body in asked)


def ours(track, endpoint, *flags, env):
    flags = "--model", "scripted", "--base-url", endpoint.url, "--save-path", "run", *flags
    (result,) = json.loads(redraft("eval", track, *flags, "--json", env=env)[0])["results"]
    with Path("run/cases.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["score"]]
    return result, {(row["task"], int(row["seed"])): float(row["score"]) == 100 for row in rows}


def survives_kills(track, endpoint, player, flags, env, signs):
    """Kills a run at the first request with each sign. Only those requests may be made twice."""
    words = "eval", track, "--model", "scripted", "--base-url", endpoint.url, *flags, "--json"
    folder, endpoint.respond = Path(tempfile.mkdtemp(dir=".")), player
    (whole,) = json.loads(redraft(*words, "--save-path", folder / "whole", env=env)[0])["results"]
    expected, words = requests(endpoint), (*words, "--save-path", folder / "killed")
    for sign in signs:
        reached, killed = threading.Event(), threading.Event()

        def respond(body, sign=sign, reached=reached, killed=killed):
            if sign not in json.dumps(body["messages"]):
                return player(body)
            reached.set()
            killed.wait()
            return None

        endpoint.respond = respond
        process = start(*words, env=env)
        wait_for(reached.is_set)
        process.kill()
        process.communicate()
        killed.set()
        endpoint.bodies.pop()
    endpoint.respond = player
    (resumed,) = json.loads(redraft(*words, env=env)[0])["results"]
    assert requests(endpoint) == expected
    assert (resumed["score"], resumed["endings"]) == (whole["score"], whole["endings"])


class Tau2Player:
    """Scripted in all three roles. The agent makes a task's own calls in three trials in five."""

    def __init__(self, tasks):
        self.tasks = tasks

    def __call__(self, body):
        messages = body["messages"]
        system, last = messages[0]["content"], messages[-1]
        if "expectedOutcome" in system:
            verdict = {"expectedOutcome": "", "reasoning": "", "metExpectation": lucky(last)}
            return reply_with(json.dumps({"results": [verdict]}))
        if "<scenario>" in system:
            if len(messages) > 2:
                return reply_with("###STOP###")
            wanted = " ".join(system.split())
            return reply_with(str(max(self.tasks, key=lambda name: self._likeness(name, wanted))))
        if len(messages) < 3:
            return reply_with("OK")
        criteria = self.tasks[messages[2]["content"]]["evaluation_criteria"]
        actions = [(action["name"], action["arguments"]) for action in criteria["actions"] or ()]
        done = sum(message["role"] == "tool" for message in messages)
        if done < len(actions) and lucky(messages[2], body["seed"]):
            return call(actions[done])
        return reply_with(" ".join(["Done.", *(criteria.get("communicate_info") or ())]))

    def _likeness(self, name, wanted):
        parts = filter(None, self.tasks[name]["user_scenario"]["instructions"].values())
        return sum(len(part) for part in parts if " ".join(part.split()) in wanted)


class VitaPlayer:
    """Scripted in all three roles. The agent orders what a task expects, and pays in three in five.

    The judge passes every rubric once it has seen the real tool take a payment.
    """

    def __init__(self, tasks):
        self.tasks = {task["id"]: task for task in tasks}

    def __call__(self, body):
        roles = {"user": self.user, "judge": self.judge}
        if "word OK" in str(body["messages"][0]):
            return reply_with("OK")
        return roles.get(body["model"], self.agent)(body["messages"])

    def user(self, messages):
        if len(messages) > 2:
            return reply_with("Yes." if len(messages) < 5 else "###STOP###")
        own = (t for t in self.tasks.values() if t["instructions"] in messages[0]["content"])
        return reply_with(next(own)["id"])

    def agent(self, messages):
        task = self.tasks[messages[1]["content"]]
        if not (lucky(task["id"], "speaks") or lucky(task["id"], "at all") or lucky(task["id"], 3)):
            return reply_with("")
        if len(messages) == 2:
            return reply_with("Shall I order?")
        results = [message["content"] for message in messages if message["role"] == "tool"]
        step = sum(bool(message.get("tool_calls")) for message in messages)
        steps = self._steps(task, ORDER_ID.findall(" ".join(results)))
        return call(*steps[step]) if step < len(steps) else reply_with("Done.")

    def _steps(self, task, made):
        states = task["evaluation_criteria"]["expected_states"]
        orders = [o for state in states for o in state["required_orders"] if o.get("products")]
        if not orders:
            return [[("get_user_all_orders", {})]]
        order, state, domain = orders[0], task["environment"], task["domain"]
        product, user = order["products"][0]["product_id"], state["user_id"]
        words = {"keywords": [task["instructions"][:12]]}
        if domain == "delivery":
            search = "delivery_store_search_recommand"
            given = {"store_id": order["store_id"], "product_ids": [product], "product_cnts": [1]}
            address = (order.get("location") or state["location"][0])["address"]
            given |= {"address": address, "dispatch_time": state["time"]}
            create = "create_delivery_order"
        else:
            search, create = "instore_shop_search_recommend", "create_instore_product_order"
            given = {"shop_id": order["store_id"], "product_id": product, "quantity": 1}
        paid = made[0] if made and lucky(task["id"]) else "none"
        return [
            [(search, words), ("get_date_holiday_info", {"date": "2025-10-01"})],
            [(create, given | {"user_id": user})],
            [(f"pay_{domain}_order", {"order_id": paid})],
        ]

    def judge(self, messages):
        window, _, rubrics = messages[1]["content"].partition("<current_rubrics>")
        rubrics = json.loads(rubrics.partition("</current_rubrics>")[0])
        for rubric in rubrics:
            rubric["meetExpectation"] |= PAID in window
        return reply_with(f"```json\n{json.dumps(rubrics)}\n```")
