"""Properties of what training parses: settings, addresses, folders and tensor names."""

import math
from functools import cache
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import json

from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message
from redraft_train.base_models import RANDOM_MODEL, find_base
from redraft_train.export.names import match_lora
from redraft_train.job import STEPS, saved_steps
from redraft_train.orpo.chat_tokens import ChatTokens, reading_tokenizer
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import described
from redraft_train.ranks.launch import Ranks
from redraft_train.settings import SftSettings
from tool_tasks import TOOLS

NUMBERS = "batch_size", "lora_rank", "max_length", "epochs", "steps", "save_steps", "zero_stage"
ODD = -1, 0, 1e-12, 0.5, 3, 2**16, 2**24, 10**400, math.inf, math.nan, "3", "9" * 5000, None, [1]
LAYER = "base_model.model.model.layers.0.mlp.up_proj"


@pytest.mark.parametrize("kind", [SftSettings, OrpoSettings])
def test_any_number_in_the_settings_is_refused_by_name_or_can_be_planned(kind):
    for key in kind.model_fields.keys() & NUMBERS:
        for value in ODD:
            try:
                chosen = kind.parse({"base_model": RANDOM_MODEL, "batch_size": 8, key: value})
            except UsageError as error:
                assert key in str(error)  # noqa: PT017
                continue
            plan = make_plan(chosen, described(1))
            assert plan.steps > 0
            assert math.isfinite(plan.memory_per_gpu_gib + plan.gpu_hours)


@given(st.text("a.: 0169٣", max_size=9), st.integers(1, 2))
@example("a:" + "9" * 5000, 2)
def test_a_main_address_is_refused_or_has_a_host_and_a_port(address, nodes):
    try:
        Ranks(1, nodes, 0, address).resolved(SftSettings(base_model="m", batch_size=2), visible=0)
    except UsageError:
        return
    host, port = address.split(":")
    assert (bool(host), port.isascii(), 0 < int(port) < 2**16) == (True, True, True)


def test_what_lies_beside_the_saved_steps_is_not_one():
    for name in "10", "9", "11.old", "", "-1", "²":
        Path(STEPS, f"checkpoint-{name}").mkdir(parents=True)
    assert list(saved_steps(Path())) == [9, 10]


@given(st.text(max_size=5), st.integers(0, 60), st.lists(st.sampled_from([0, 4, 64]), max_size=3))
def test_a_factor_with_another_name_or_shape_is_never_merged(extra, place, shape):
    name = f"{LAYER}.lora_A.weight"
    changed = name[:place] + extra + name[place:]
    trained = {changed: tuple(shape), f"{LAYER}.lora_B.weight": (128, 4)}
    try:
        assert match_lora(base(), trained, 4)
    except UsageError:
        assert (changed, shape) != (name, [4, 64])
    else:
        assert (changed, shape) == (name, [4, 64])


@cache
def base():
    return find_base(RANDOM_MODEL)


@pytest.fixture(scope="module")
def chat():
    tokenizer = reading_tokenizer(RANDOM_MODEL, True)
    return ChatTokens(tokenizer, {}, [tokenizer.eos_token_id])


TAGS = "</think>", "<tool_call>", "</tool_call>", "<function=add>", "</function>", "<|im_end|>"
PARTS = st.sampled_from([*TAGS, "<parameter=amount>", "</parameter>", "\n", "3", "NaN", "[" * 200])


@given(st.lists(PARTS | st.text(max_size=3), min_size=1, max_size=12))
@example(["</think><tool_call><function=add><parameter=amount>", "[" * 2000, "</parameter>"])
def test_whatever_a_policy_samples_is_a_reply_that_can_be_recorded(chat, parts):
    prompt = chat.opening([Message("user", "Go.")], TOOLS)
    reply = chat.read(prompt, chat.tokenizer.encode("".join(parts) + "<|im_end|>"), TOOLS)
    assert json.decode(json.encode(reply), type=Message).role == "assistant"
    assert chat.bridge([Message("user", "Go."), reply, Message("user", "?")], TOOLS, 0)
