"""A stand-in for the harnesses, behind the real link. It knows nothing of their tasks.

A case asks the agent twice, and passes if the second reply is `right`. In tau2 the user speaks in
between, and retail_1 is judged. A memory holds the agent's first reply. A second reply that is a
number is the case's score.
"""

import json
import os
import runpy
import sys
from pathlib import Path

SIZES = {"airline": 50, "retail": 114, "telecom": 114}
SIZES |= {"agent_multi_turn": 30, "single_call": 68, "multi_call": 94, "multi_turn": 20}
SIZES |= {"insufficient_information": 18}
_clients = []


def connect(http_client):
    _clients.append(http_client)


def describe(categories, language=None):
    tasks = []
    for category in categories:
        needs = f"{category}_prereq_all" if category.startswith("memory") else None
        tasks += [{"id": needs, "source": "all", "data": 0}] if needs else []
        for name in (f"{category}_{n}" for n in range(SIZES.get(category, 100 if language else 3))):
            facts = {"needs": needs, "is_judged": name == "retail_1"}
            tasks.append({"id": name, "source": name, "data": name, **facts})
    return {"revision": "stand-in 1", "files": [os.environ["CODE"]], "tasks": tasks}


def texts(categories):
    if "TEXTS" not in os.environ:
        said = "Stand-in harnesses hum purple zither lullabies beneath seventeen marble owls."
        return [{"id": categories[0], "instruction": said, "tools": [{"name": "made_up"}]}]
    listed = json.loads(Path(os.environ["TEXTS"]).read_text())
    return [text for category in categories for text in listed[category]]


def ask(role, messages, seed):
    body = {"model": role, "messages": messages, "seed": seed, "temperature": 9}
    response = _clients[0].post("http://127.0.0.1/v1/chat/completions", json=body)
    return response.raise_for_status().json()["choices"][0]["message"]


def use_tools(task, seed, language):
    """For vitabench. A case passes if the agent ends by saying the balance, which is 100."""
    wish = ask("user", [{"role": "system", "content": f"{task} {language}"}], seed)["content"]
    messages = [{"role": "system", "content": task}, {"role": "user", "content": wish}]
    while True:
        tries = (ask("agent", messages, seed) for _ in range(3))
        if not (reply := next((r for r in tries if r["content"] or r.get("tool_calls")), None)):
            return {"ending": "invalid_agent_message"}
        messages.append(reply)
        for call in reply.get("tool_calls", ()):
            text = '{"balance": 100}' if call["function"]["name"] == "read" else "Error: unknown"
            messages.append({"role": "tool", "content": text, "tool_call_id": call["id"]})
        if messages[-1] is reply:
            break
    for window in "12":
        verdict = ask("judge", [{"role": "user", "content": f"{window} {messages}"}], seed)
        if verdict["content"] != "[]":
            return {"error": f"the verdict on window {window} cannot be read"}
    return {"passed": reply["content"] == "100"}


def run(task, category, seed, memory, language=None):
    print("Chatter, which must not reach the pipe.")
    if language:
        return use_tools(task, seed, language)
    messages = [{"role": "user", "content": " ".join([task, *memory.values()])}]
    try:
        messages.append(first := ask("agent", messages, seed))
        if first["content"] == "crash":
            os._exit(3)
        if first["content"] and first["content"].startswith("eval "):  # As BFCL does with calls.
            return {"reason": repr(eval(first["content"][5:]))}
        for call in first.get("tool_calls", ()):
            json.loads(call["function"]["arguments"])
        if "prereq" in task:
            return {"memory": {"file": first["content"]}}
        heard = ask("user", messages, seed)["content"] if category in SIZES else "Sure?"
        if not heard:
            raise ValueError("the user said nothing")
        last = ask("agent", [*messages, {"role": "user", "content": heard}], seed)
        if task == "retail_1":
            json.loads(ask("judge", messages, seed)["content"])
    except Exception as error:
        return {"error": repr(error)}
    if last["content"].isdigit():
        return {"score": int(last["content"])}
    return {"passed": last["content"] == "right", "name": json.dumps([dict(os.environ), sys.argv])}


if __name__ == "__main__":
    sys.argv = sys.argv[2:]  # Called as a Python is: -B job_server.py MODULE
    sys.modules[sys.argv[1]] = sys.modules[__name__]
    runpy.run_path(sys.argv[0], run_name="__main__")
