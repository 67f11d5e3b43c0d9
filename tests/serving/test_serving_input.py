"""Properties of what serving parses: flags, variables, logs and requests."""

import asyncio
import json
import os
import shlex
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from redraft_core.base.errors import UsageError
from redraft_serving import FACTS_VARIABLE, KEY_VARIABLE, crashes, gpus
from redraft_serving.middleware import RANK_HEADER, Middleware
from redraft_serving.settings import ServeSettings

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
OURS = "--api-key", "--hf-token", "--host", "--middleware", "--port", "--max-model-len"
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "a"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content"]), inner),
    max_leaves=8,
)


def accepts(arguments):
    try:
        ServeSettings.parse({"vllm_args": arguments})
    except UsageError:
        return False
    return True


@given(st.sampled_from(OURS), st.integers(3, 20), st.booleans(), st.sampled_from(" =."))
def test_no_spelling_of_a_reserved_flag_reaches_vllm(flag, length, underscores, joint):
    spelled = "--" + flag[2:length].replace("-", "_" if underscores else "-")
    assert not accepts(f"--enforce-eager {shlex.quote(spelled)}{joint}1")


@given(st.text("-_=.'\"\\ \0\nap1é") | st.text())
@example("--seed -1 --x -.5")
def test_further_flags_are_refused_or_can_be_passed_to_a_program(arguments):
    if accepts(arguments):
        assert all(b"\0" not in os.fsencode(word) for word in shlex.split(arguments))
    else:
        assert arguments != "--seed -1 --x -.5"


@given(st.lists(st.sampled_from(["0", " 1", "GPU-b", "GPU-", "MIG-a", "-1"]) | st.text("01,GPU-")))
def test_no_gpu_is_counted_twice_or_made_up(names):
    rows = [["0", "GPU-a", "1024"], ["1", "GPU-b", "[N/A]"]]
    with (
        patch.object(gpus, "query_gpus", return_value=rows),
        patch.dict(os.environ, CUDA_VISIBLE_DEVICES=",".join(names)),
    ):
        numbers = [gpu.number for gpu in gpus.usable_gpus()]
    assert sorted(numbers) == sorted({*numbers} & {"0", "1", "MIG-a"})


@in_one_folder
@given(st.lists(st.binary() | st.just(b"(Core pid=7) ") | st.just(b"\nTypeError: ")))
@example([b"(a pid=1) " * 10**5, b"\n", b"a." * 10**6])
def test_a_crash_is_told_briefly_with_its_first_error_whatever_follows(parts):
    Path("log").write_bytes(b"(Core pid=7) ValueError: the cause\n" + b"".join(parts))
    said = crashes.explain_crash(Path("log"))
    assert said.startswith("Its errors, the earliest first:\nValueError: the cause\n")
    assert len(said) < 30 * crashes.LONGEST_LINE


def reaching_the_engine(body=b"", authorization=b"Bearer key", path="/v1/chat/completions"):
    """The headers and the body, or None if the middleware answers."""
    facts = {"origin": {"serving": {"engine": "vllm", "data_parallel": 3}}}
    seen = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def engine(scope, receive, send):
        seen.append((dict(scope["headers"]), (await receive())["body"]))

    scope = {"type": "http", "path": path, "headers": [(b"authorization", authorization)]}
    with patch.dict(os.environ, {FACTS_VARIABLE: json.dumps(facts), KEY_VARIABLE: "key"}):
        asyncio.run(Middleware(engine)(scope, receive, lambda _: asyncio.sleep(0)))
    return seen[0] if seen else None


@given(st.binary() | JSON.map(lambda chat: json.dumps({"messages": chat}).encode()))
@example(b"[" * 10**5)
def test_any_request_reaches_the_engine_unchanged(body):
    headers, passed = reaching_the_engine(body)
    assert passed == body
    assert headers.get(RANK_HEADER) in (None, b"0", b"1", b"2")


@given(st.binary(max_size=6), st.text("/v1health.", max_size=9))
def test_only_the_key_opens_a_route(key, path):
    answer = reaching_the_engine(authorization=b"Bearer " + key, path=path)
    assert (answer is not None) == (key == b"key" or path == "/health")
