"""ToolSandbox's own scenarios, roles and similarity, for those that need no RapidAPI tool."""

import datetime
import importlib.metadata
import itertools
import random
import re
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import tool_sandbox
from openai.types.chat import ChatCompletion
from tool_sandbox.common.execution_context import (
    DatabaseNamespace,
    RoleType,
    get_current_context,
    new_context,
    set_current_context,
)
from tool_sandbox.common.tool_conversion import convert_to_openai_tools
from tool_sandbox.common.tool_discovery import ToolBackend
from tool_sandbox.roles import execution_environment
from tool_sandbox.roles.openai_api_agent import OpenAIAPIAgent
from tool_sandbox.roles.openai_api_user import OpenAIAPIUser
from tool_sandbox.scenarios import named_scenarios
from tool_sandbox.scenarios.user_simulator_few_shot_examples import USER_INSTRUCTION
from tool_sandbox.tools import contact, messaging, rapid_api_search_tools, reminder

Object = dict[str, Any]
_NOW = 1781359331.482913
"""13 June 2026, 14:02 UTC. It is a Saturday, on which "next Friday" has only one meaning."""
_SCORED = 200
_KINDS = {
    "INSUFFICIENT_INFORMATION": "insufficient_information",
    "MULTIPLE_USER_TURN": "multi_turn",
    "MULTIPLE_TOOL_CALL": "multi_call",
    "SINGLE_TOOL_CALL": "single_call",
}
_MOST_PERMUTED = 6
_ADDRESS = re.compile(r"(?<= at 0x)[0-9A-Fa-f]+(?=>)")

_scenarios: dict[str, tuple[str, Any]] = {}
"""By the task's id here: its name in the harness, and the scenario."""
_case = threading.local()
_turn = threading.Lock()
"""The harness has one world and one stdout, so a case holds this except while a model answers."""


class Stopped(Exception):
    """No reply came that the harness could go on with."""


class _Relayed:
    """Replaces the OpenAI client of a role."""

    http_client: Any
    model_name: str

    def __init__(self) -> None:
        self._given_ids: dict[str, Any] = {}

    def model_inference(self, openai_messages: list[Object], openai_tools: Any) -> Any:
        _case.last_asked = self.model_name
        body = {"model": self.model_name, "messages": list(map(self._restored, openai_messages))}
        body |= {"tools": openai_tools} if openai_tools else {}
        world = get_current_context()
        _turn.release()
        try:
            response = self.http_client.post("http://127.0.0.1/", json=body)
        finally:
            _turn.acquire()
            set_current_context(world)
        if response.is_error:
            raise Stopped(response.json()["error"]["message"])
        reply = response.json()
        message = reply["choices"][0]["message"]
        calls = message.get("tool_calls", ())
        if self.model_name == "user" and not calls and not (message.get("content") or "").strip():
            raise Stopped("the user said nothing")
        # The harness writes an id into Python as a variable's name, and vLLM's have hyphens.
        for call in calls:
            name = f"call{len(self._given_ids)}"
            self._given_ids[name], call["id"] = call.get("id"), name
        return ChatCompletion.construct(**reply)

    def _restored(self, message: Object) -> Object:
        if message["role"] == "tool":
            # Some errors show an address in memory, which would differ in a resumed case.
            content = _ADDRESS.sub("0", message["content"])
            given = self._given_ids[message["tool_call_id"]]
            return message | {"tool_call_id": given, "content": content}
        if calls := message.get("tool_calls"):
            return message | {"tool_calls": [c | {"id": self._given_ids[c["id"]]} for c in calls]}
        return message


class _Agent(_Relayed, OpenAIAPIAgent):  # type: ignore[misc]
    model_name = "agent"


class _User(_Relayed, OpenAIAPIUser):  # type: ignore[misc]
    model_name = "user"


def connect(http_client: Any) -> None:
    _Relayed.http_client = http_client
    _make_repeatable()
    execution_environment.itertools = SimpleNamespace(permutations=_orders)
    scored = 0
    for number, (name, scenario) in enumerate(named_scenarios(ToolBackend.DEFAULT).items()):
        world = scenario.starting_context
        if _has_online_tool(world.get_available_tools(scrambling_allowed=False)):
            continue
        # The paper's script reads the allowed tools, of which a few scenarios deny some again.
        if scored < _SCORED and not _has_online_tool(world.tool_allow_list):
            category = next(_KINDS[kind] for kind in _KINDS if kind in scenario.categories)
            scored += 1
        else:
            category = "further"
        _scenarios[f"{category}_{number}"] = name, scenario


def describe(categories: list[str]) -> Object:
    tasks = []
    for task in _listed(categories):
        name = _scenarios[task][0]
        source = re.sub(r"_alt|_implicit|_\d+_distraction_tools.*", "", name)
        tasks.append({"id": task, "source": source, "data": [name, _NOW]})  # The rest is code.
    code = Path(tool_sandbox.__file__).parent
    return {
        "revision": f"tool_sandbox {importlib.metadata.version('tool_sandbox')}",
        "checkout": code.parent,
        "files": sorted(code.rglob("*.py")),
        "tasks": tasks,
    }


def texts(categories: list[str]) -> list[Object]:
    found = []
    for task in _listed(categories):
        with _turn, new_context(_scenarios[task][1].starting_context):
            aim, opening = (message.content for message in _Agent.get_messages()[-2:])
            tools = convert_to_openai_tools(_Agent.get_available_tools())
        instruction = f"{opening}\n{aim.removeprefix(USER_INSTRUCTION)}"
        found.append({"id": task, "instruction": instruction, "tools": tools})
    return found


def run(task: str, category: str, seed: int, memory: Object) -> Object:
    name, scenario = _scenarios[task]
    roles = {
        RoleType.AGENT: _Agent(),
        RoleType.USER: _User(),
        RoleType.EXECUTION_ENVIRONMENT: execution_environment.ExecutionEnvironment(),
    }
    _case.draws, _case.last_asked = random.Random(f"{name} {seed}"), None
    with _turn:
        try:
            world = scenario.play(roles, name)
            _case.last_asked = "agent"  # It is the agent's calls that can break the grading.
            result = scenario.evaluation.evaluate(world, scenario.max_messages)
        except (Stopped, ImportError, OSError, MemoryError) as error:
            return {"error": f"{type(error).__name__}: {error}", "name": name}
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            if _case.last_asked != "agent":
                return {"error": cause, "name": name}
            return {"ending": "unusable_reply", "reason": cause, "name": name}
    is_going_on = world.get_database(DatabaseNamespace.SANDBOX)["conversation_active"][-1]
    reason = "minefield" if result.minefield_similarity else f"similarity {result.similarity:.3f}"
    return {
        "passed": bool(result.similarity == 1),
        "score": 100 * float(result.similarity),
        "ending": "max_messages" if is_going_on else "finished",
        "reason": reason,
        "name": name,
    }


def _listed(categories: Sequence[str]) -> list[str]:
    return [task for task in _scenarios if task.rpartition("_")[0] in categories]


def _has_online_tool(names: Iterable[str]) -> bool:
    tools = get_current_context().name_to_tool
    return any(tools[name].__module__ == rapid_api_search_tools.__name__ for name in names)


def _make_repeatable() -> None:
    """Stops the clock and seeds new ids. A resumed case must be shown what it was shown before."""

    class Frozen(datetime.datetime):
        @classmethod
        def now(cls, tz: Any = None) -> Any:
            return datetime.datetime.fromtimestamp(_NOW, tz)

    time.tzset()
    clock = SimpleNamespace(**vars(datetime) | {"datetime": Frozen})
    for name, module in list(sys.modules.items()):
        if name.startswith("tool_sandbox.") and vars(module).get("datetime") is datetime:
            vars(module)["datetime"] = clock
    for module in contact, messaging, reminder:
        vars(module)["uuid4"] = lambda: uuid.UUID(int=_case.draws.getrandbits(128), version=4)


def _orders(calls: Sequence[Any]) -> Iterable[Sequence[Any]]:
    """The harness tries a reply's calls in every order, which for ten calls would take days."""
    return itertools.permutations(calls) if len(calls) <= _MOST_PERMUTED else [calls, calls[::-1]]
