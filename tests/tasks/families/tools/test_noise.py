import json
import math
import random
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.base.errors import UsageError
from redraft_core.store.outcomes import Action
from redraft_tasks.families.tools.environments.base import ToolResult
from redraft_tasks.families.tools.folder import ToolSpec
from redraft_tasks.families.tools.noise.fault_logs import family_of, fit_weights, is_failure
from redraft_tasks.families.tools.noise.injection import Noise
from redraft_tasks.noise.corruption import WORDINGS, corrupt
from redraft_tasks.noise.faults import CORRUPTIONS, FAULTS, TRANSIENT, fault_weights
from support import Script, calls
from tool_tasks import play, results_of, says, write_counter

RETURN = '{"id": "N12", "open": 340}'


async def episode(tools, chance, faults, seed, **spec):
    async def call(*_):
        return ToolResult(RETURN, False, "digest")

    folder = SimpleNamespace(spec=ToolSpec(source="s", request="r", **spec))
    noise = Noise(chance, fault_weights(faults), folder, seed, SimpleNamespace(call=call))
    actions, texts = [], []
    for tool in tools:
        text, effect = await noise.call(actions, (tool, {}))
        actions.append(Action(tool, {}, effect))
        texts.append(text)
    return [action.effect for action in actions], texts


async def draws(chance, faults, seed="a"):
    """10,000 calls. No tool is called twice in an episode, where an outage would last."""
    played = [await episode("abcdefghij", chance, faults, f"{seed}{n}") for n in range(1000)]
    return [(effect.fault, text) for each in played for effect, text in zip(*each, strict=True)]


def is_near(count, total, share):
    return abs(count - total * share) <= 3.5 * math.sqrt(total * share * (1 - share))


@pytest.mark.parametrize(
    ("chance", "faults"),
    [(0.2, ["transient"]), (0.3, ["all"]), (0.5, ["timeout=3", "outage", "hard=2", "padded=0"])],
)
async def test_rate_and_shares_match_their_settings_and_a_seed_repeats(chance, faults):
    drawn, weights = await draws(chance, faults), fault_weights(faults)
    counts = Counter(fault for fault, _ in drawn if fault)
    assert is_near(counts.total(), 10_000, chance)
    assert counts.keys() == weights.keys()
    for family, weight in weights.items():
        assert is_near(counts[family], counts.total(), weight / sum(weights.values())), family
    assert drawn == await draws(chance, faults)
    assert drawn != await draws(chance, faults, "b")


async def test_retries_are_fresh_draws_and_a_rate_of_0_is_none():
    played = [await episode("a" * 20, 0.2, ["transient"], str(n)) for n in range(500)]
    retries = [b.fault for own, _ in played for a, b in pairwise(own) if a.fault]
    assert is_near(sum(map(bool, retries)), len(retries), 0.2)
    assert {fault for fault, _ in await draws(0, ["all"])} == {None}


@pytest.mark.parametrize("family", FAULTS)
async def test_only_lost_replies_and_corruptions_let_the_tool_run(family):
    (effect,), (text,) = await episode("a", 1, [family], "seed")
    assert effect.fault == family
    assert (effect.result is not None) == (family in ("lost_reply", *CORRUPTIONS))
    assert is_failure(text) == (family not in CORRUPTIONS)
    assert text != RETURN


async def test_an_outage_lasts_and_leaves_a_declared_way_round():
    effects, _ = await episode("a" * 40, 0.3, ["outage"], "seed")
    faults = [effect.fault for effect in effects]
    assert set(faults[faults.index("outage") :]) == {"outage"}
    effects, _ = await episode("abca", 1, ["outage"], "seed", alternatives=[["a", "b"]])
    assert [e.fault for e in effects] == ["outage", *["server_unavailable"] * 2, "outage"]


async def test_an_extra_call_to_one_tool_does_not_move_the_faults_of_another():
    plain, _ = await episode("w" * 10, 0.5, ["transient"], "seed")
    checking, _ = await episode("rw" * 10, 0.5, ["transient"], "seed")
    assert checking[1::2] == plain


async def test_injected_errors_have_the_form_of_real_ones_and_are_recorded():
    write_counter("task", error='{"success": false, "error": "{message}"}')
    failing = calls(("run", {"code": "int('\"x')"}))
    ((result, trajectory),) = await play(
        "task", Script(*[failing] * 12, says("No.")), noise=0.5, fault_mode="retry"
    )
    assert {(*json.loads(said),) for said in results_of(trajectory)} == {("success", "error")}
    faults = Counter(f"fault_{a.effect.fault}" for a in trajectory.actions if a.effect.fault)
    assert 0 < faults.total() < 12
    assert result.tallies == {**faults, "tool_calls": 12}


values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from("abc"), values, min_size=1), st.sampled_from(CORRUPTIONS))
def test_a_corrupted_object_differs_and_is_still_json(value, family):
    _, text = corrupt(family, json.dumps(value), random.Random(0))
    assert json.loads(text) != value


returns = st.recursive(
    st.none() | st.booleans() | st.integers(399, 505) | st.sampled_from(["text", "Error 429", "{"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["error", "status", "content", "type", "ok"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@given(returns)
def test_any_return_is_classified_the_same_as_an_object_and_as_text(returned):
    assert family_of(returned) in (*TRANSIENT, None)
    whole = {"content": returned}
    assert is_failure(whole) == is_failure(json.dumps(whole))


@pytest.mark.parametrize(
    "text", ['{"a": "\\ud800", "b": 1}', '{"result": ' * 900 + "1" + "}" * 900]
)
def test_a_return_that_is_odd_json_can_still_be_corrupted_and_recorded(text):
    assert not is_failure(text)
    for family in CORRUPTIONS:
        assert corrupt(family, text, random.Random(0))[1].encode() != text.encode()


def test_each_injected_wording_is_classified_as_its_own_family():
    for family in TRANSIENT:
        assert {family_of({"error": text}) for text in WORDINGS[family]} == {family}


def test_weights_are_fitted_to_a_log_of_returns_or_chats():
    chat = [{"role": "user", "content": "Error?"}, {"role": "tool", "content": "Error: timed out"}]
    lines = [
        {"messages": chat},
        {"error": {"code": 504}},
        {"isError": True, "content": [{"type": "text", "text": "Deadline exceeded"}]},
        {"status": 429, "arguments": {"timeout": 5}, "ms": 504},
        {"success": True, "error": None, "data": "The connection is fine."},
        "Errors found: none",
    ]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert fit_weights(["transient", "outage=2"], Path("log.jsonl")) == (
        *("timeout=6", "rate_limit=2", "outage=2"),
    )
    Path("fine.jsonl").write_text('{"ok": true}')
    with pytest.raises(UsageError, match="No return in"):
        fit_weights(["transient"], Path("fine.jsonl"))


@pytest.mark.parametrize(
    ("returned", "family"),
    [
        ({"status": 503, "error": "upstream timeout"}, "server_unavailable"),
        ({"error": {"code": 429, "message": "Invalid burst"}}, "rate_limit"),
        ({"error_type": "RateLimitError"}, "rate_limit"),
        ({"statusCode": 404, "detail": "Gone fishing"}, "not_found"),
        ({"status": "timeout"}, "timeout"),
        ({"status": 429.0}, "rate_limit"),  # As pandas writes a column with gaps.
        ({"error": "timed\N{NO-BREAK SPACE}out"}, "timeout"),
        ({"content": [{"type": "text", "text": "Error: getaddrinfo ENOTFOUND"}]}, "connection"),
        ({"error": "invalid_api_key"}, "auth_permission"),
        ({"error": "Authentication failed"}, "auth_permission"),
        ({"error": "Missing required parameter id"}, "invalid_input"),
        ({"error": "Order 404 is locked"}, None),
        ("requests.exceptions.ConnectionError: no route", "connection"),
        ("Request timed out", "timeout"),
        ("Permission denied", "auth_permission"),
    ],
)
def test_errors_as_tools_really_write_them(returned, family):
    assert is_failure(returned)
    assert family_of(returned) == family


@pytest.mark.parametrize("returned", ["500 items in stock", "Error rate: 2%", {"code": 404}])
def test_returns_that_only_look_like_errors(returned):
    assert not is_failure(returned)


def test_results_within_a_users_message_are_read_and_the_unmatched_are_counted(capsys):
    results = [{"content": "Fine"}, {"content": "Odd", "is_error": True}]
    chat = [{"role": "user", "content": [{"type": "tool_result", **each} for each in results]}]
    Path("blocks.jsonl").write_text(json.dumps({"messages": chat}))
    assert fit_weights(["transient"], Path("blocks.jsonl")) == ("execution_failure=8",)
    assert "match no family, and count as execution_failure: 1" in capsys.readouterr().err
