"""ACEBench's agent tasks as EnvScaler plays and grades them, with native function calling."""

import importlib
import json
import os
import pdb
import sys
import threading
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

Object = dict[str, Any]
_STEPS = 20
"""As in its `run_main.py`, whose settings cannot be imported."""
_PACKAGES = "acebench_env", "agent"
_case = threading.local()


class Stopped(BaseException):
    """The harness would retry an Exception ten times, and then go on with an empty reply."""


def connect(http_client: Any) -> None:
    def create(model: str, stream: bool, **request: Any) -> Any:
        _case.has_agent_acted |= model == "agent"
        response = http_client.post("http://127.0.0.1/", json=request | {"model": model})
        if response.is_error:
            raise Stopped(response.json()["error"]["message"])
        message = response.json()["choices"][0]["message"]
        return [_as_chunk(message)] if stream else _as_users_reply(message)

    os.chdir(os.environ["HARNESS_FOLDER"])  # It finds its data from there.
    sys.path.insert(0, "")
    client = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
    no_waiting = SimpleNamespace(sleep=lambda _: None)  # It asks again after an empty reply.
    for name in "agent.agent_llm_inference", "acebench_env.utils.user_agent":
        vars(importlib.import_module(name)).update(OpenAI=lambda **_: client, time=no_waiting)
    # It stops in the debugger if a call gives several results. Go on, as `continue` would.
    vars(pdb)["set_trace"] = lambda: None


def describe(categories: list[str]) -> Object:
    tasks = []
    for category in categories:
        firsts: dict[str, str] = {}
        for name, task in _tasks(category).items():
            # Variants of a question begin alike. They differ in a detail, or in the phone's state.
            source = firsts.setdefault(task["question"][:100], name)
            tasks.append({"id": name, "source": source, "data": task})
    folders = [Path.cwd() / package for package in _PACKAGES]
    return {
        "revision": "EnvScaler",
        "checkout": Path.cwd().parent,
        "files": sorted(file for folder in folders for file in folder.rglob("*.py")),
        "folders": folders,  # Beside them may lie a `.env` with the user's keys.
        "tasks": tasks,
    }


def texts(categories: list[str]) -> list[Object]:
    from acebench_env.utils.process_tool_schema import process_tool_schema

    def tools(task: Object) -> list[Object]:
        return [{"type": "function", "function": process_tool_schema(f)} for f in task["function"]]

    return [
        {"id": name, "instruction": task["question"], "tools": tools(task)}
        for category in categories
        for name, task in _tasks(category).items()
    ]


def run(task: str, category: str, seed: int, memory: Object) -> Object:
    from agent.task_solve_agent import TaskSolveAgent

    agent = TaskSolveAgent(
        env_name=category.replace("agent", "acebench"),
        env=_environment(category),
        model="agent",
        provider="openai",
        infer_mode="fc",
        max_steps=_STEPS,
        temperature=None,  # Sampling is set by the run.
        enable_thinking=None,
    )
    _case.has_agent_acted = False
    try:
        result = agent.run(task_index=task)
    except (Stopped, ImportError, OSError, MemoryError) as error:
        return {"error": f"{type(error).__name__}: {error}"}
    except Exception as error:
        if not _case.has_agent_acted:
            raise
        return {"ending": "unusable_reply", "reason": f"{type(error).__name__}: {error}"}
    checked = result["final_info"].get("reward_info", {}).get("check_end_to_end_info", {})
    return {
        "passed": result["total_reward"] == 1,
        "ending": "finished" if result["terminated"] else "max_steps",
        "reason": checked.get("error_type") or None,
    }


def _environment(category: str) -> Any:
    from acebench_env import AceBenchMultiStepEnv, AceBenchMultiTurnEnv

    if category == "agent_multi_step":
        return AceBenchMultiStepEnv(category, _STEPS)
    return AceBenchMultiTurnEnv(category, _STEPS, user_model="user", user_provider="openai")


@cache
def _tasks(category: str) -> dict[str, Object]:
    return dict(_environment(category).dataset)


def _as_chunk(message: Object) -> Any:
    """The whole reply, as the only chunk of the stream that the harness reads."""
    calls = []
    for index, call in enumerate(message.get("tool_calls", ())):
        arguments = call["function"].get("arguments") or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        function = SimpleNamespace(name=call["function"].get("name"), arguments=text)
        calls.append(SimpleNamespace(index=index, id=call.get("id"), type=None, function=function))
    delta = SimpleNamespace(**message | {"tool_calls": calls})
    return SimpleNamespace(choices=[SimpleNamespace(delta=delta)])


def _as_users_reply(message: Object) -> Any:
    if not (message.get("content") or "").rpartition("</think>")[2].strip():
        raise Stopped("the user said nothing")
    # The harness cannot read a `reasoning_content` that is null.
    said = SimpleNamespace(**{key: value for key, value in message.items() if value is not None})
    return SimpleNamespace(choices=[SimpleNamespace(message=said)])
