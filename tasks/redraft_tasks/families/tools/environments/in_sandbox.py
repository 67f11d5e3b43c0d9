"""Runs inside the sandbox: plays an environment's calls, and runs checks and tests.

It keeps no state. Each request brings all calls so far, which are replayed from the start on
freshly loaded code, with a fixed clock and random seed. Only the standard library is available.
"""

import ast
import ctypes
import datetime
import inspect
import json
import os
import random
import resource
import signal
import sys
import threading
import time
import traceback
import types
import uuid
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

Request = dict[str, Any]
PR_SET_PDEATHSIG = 1


class Clock:
    """Advances by a second for each call, and by however long the code sleeps."""

    now = 0.0

    @classmethod
    def sleep(cls, seconds: float) -> None:
        cls.now += seconds


def fix_time_and_randomness() -> None:
    def now(kind: Any, tz: Any = None) -> Any:
        return kind.fromtimestamp(Clock.now, tz)

    def on_the_clock(convert: Any) -> Any:
        return lambda seconds=None: convert(Clock.now if seconds is None else seconds)

    def seeded(generator: Any, a: Any = None, version: int = 2) -> None:
        seed(generator, random.getrandbits(64) if a is None else a, version)

    methods = {"now": classmethod(now), "utcnow": classmethod(now), "__module__": "datetime"}
    vars(datetime)["datetime"] = type("datetime", (datetime.datetime,), methods)
    strftime = time.strftime
    vars(time).update(
        time=lambda: Clock.now,
        time_ns=lambda: int(Clock.now * 1e9),
        sleep=Clock.sleep,
        gmtime=on_the_clock(time.gmtime),
        localtime=on_the_clock(time.localtime),
        strftime=lambda form, moment=None: strftime(form, moment or time.localtime()),
    )
    vars(os)["urandom"] = vars(random)["_urandom"] = random.randbytes
    seed = random.Random.seed
    type.__setattr__(random.Random, "seed", seeded)
    vars(random)["seed"] = random.seed.__self__.seed  # type: ignore[attr-defined]
    vars(uuid)["uuid1"] = uuid.uuid4


@lru_cache(maxsize=512)
def compiled(source: str, name: str) -> types.CodeType:
    return compile(source, name, "exec")


def load(source: str, name: str, **given: Any) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)  # Dataclasses look their module up.
    vars(module).update(given)
    exec(compiled(source, name), vars(module))
    return vars(module)


def class_in(request: Request) -> Any:
    if not (kind := load(request["code"], "environment").get(name := request["class_name"])):
        raise ValueError(f"there is no class {name}. Name yours in task.yaml, as class_name")
    return kind


def build(kind: Any, state: dict[str, Any]) -> Any:
    """Construct an environment with a given state, as EnvScaler does."""
    try:
        environment = kind(state)
    except TypeError:
        environment = kind()
    for name, value in state.items():
        setattr(environment, name, value)
    return environment


def state_of(environment: Any) -> dict[str, Any]:
    return deepcopy({k: v for k, v in vars(environment).items() if not k.startswith("__")})


def as_text(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=repr)
        is_bare = " at 0x" in str(other)  # An address would differ from one process to the next.
        return getattr(other, "__dict__", {}) if is_bare else str(other)

    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=plain)
    except (TypeError, ValueError):
        return str(value)


def explain(error: BaseException) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"


def call(environment: Any, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
    Clock.now += 1
    try:
        result = getattr(environment, tool)(**arguments)
    except (Exception, SystemExit) as error:
        return explain(error), True
    return as_text(result), False


def run_checks(source: str, before: Any, after: Any) -> dict[str, Any]:
    """Whether each check held before and holds after, and any exception that it raised after."""
    raised: dict[str, str] = {}

    def holds(name: str, state: Any) -> bool:
        try:
            result = checks[name](deepcopy(before), deepcopy(state))
        except (NameError, ImportError, SyntaxError) as error:  # No state is to blame for these.
            raise ValueError(f"{name} raises {explain(error)}") from None
        except Exception as error:
            if state is after:
                raised[name] = explain(error)[:200]
            return False
        if result and result is not True:
            raise ValueError(f"{name} returns {result!r:.60}, and not True or False")
        return result is True

    defined = load(source, "checks").items()
    checks = {n: f for n, f in defined if n.startswith("check_") and is_from(f, "checks")}
    for name, check in checks.items():
        try:
            inspect.signature(check).bind(before, after)
        except TypeError:
            raise ValueError(f"{name} must take two states, before and after") from None
    held = {name: (holds(name, before), holds(name, after)) for name in checks}
    return {"checks": held, "raised": raised}


def is_from(value: Any, module: str) -> bool:
    return isinstance(value, types.FunctionType) and value.__module__ == module


def run_test(request: Request, tool: str) -> str | None:
    """Why the tool's tests do not pass."""
    kind, used = class_in(request), []
    if not callable(method := getattr(kind, tool, None)):
        return "the class has no such method"

    def watched(*arguments: Any, **named: Any) -> Any:
        used.append(tool)
        return method(*arguments, **named)

    setattr(kind, tool, watched)
    name = "test_" + "".join(each if each.isalnum() else "_" for each in tool)
    written = (n for n in ast.parse(request["tests"]).body if getattr(n, "name", "") == name)
    if not any(isinstance(node, ast.Assert) for test in written for node in ast.walk(test)):
        return f"there is no {name} with an assert"
    try:
        load(request["tests"], "tests", make=lambda state: build(kind, state))[name]()
    except Exception as error:
        line = traceback.extract_tb(error.__traceback__)[1].lineno
        return f"{name} fails in line {line}: {explain(error)}"
    return None if used else f"{name} never calls it"


def answer(request: Request) -> dict[str, Any]:
    Clock.now = request["now"]
    random.seed(0)
    if "tests" in request:
        return {"problem": run_test(request, request["tool"])}
    if "after" in request:
        return run_checks(request["checks"], request["before"], request["after"])
    environment = build(class_in(request), request["state"])
    methods = {name: getattr(environment, name, None) for name in request["tools"]}
    if lacking := [name for name, method in methods.items() if not callable(method)]:
        raise ValueError(f"the class has no method {lacking[0]}")
    if waiting := [name for name, method in methods.items() if inspect.iscoroutinefunction(method)]:
        raise ValueError(f"{waiting[0]} is async, and a tool must be a plain method")
    before = state_of(environment) if "checks" in request else None
    reply: dict[str, Any] = {"returns": [call(environment, *each) for each in request["calls"]]}
    if "checks" in request:
        reply["state"] = as_text(after := state_of(environment))
        reply |= run_checks(request["checks"], before, after)
    return reply


def has_leftovers() -> bool:
    """Files or threads that are left behind would affect the next episode."""
    return any(Path().iterdir()) or threading.active_count() > 1


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.environ["TZ"] = "UTC"
    time.tzset()
    fix_time_and_randomness()
    print('"ready"', flush=True)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1, 2):  # Whatever the code prints is no reply.
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    for line in requests:
        try:
            reply = answer(json.loads(line))
        except BaseException as error:
            reply = {"broken": explain(error)}
        encoded = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
        replies.write(b"%d %d\n%s" % (len(encoded), has_leftovers(), encoded))
        replies.flush()


if __name__ == "__main__":
    main()
