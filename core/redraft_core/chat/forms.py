"""The forms in which people save chats. Each is read whole, left out or refused."""

from itertools import pairwise
from typing import Any

from msgspec import structs

from redraft_core.base.errors import UsageError
from redraft_core.base.nesting import decode_json
from redraft_core.chat.marks import LABELS, Fields, LeftOut, filled, marks_in, one_of
from redraft_core.chat.messages import Message
from redraft_core.chat.turns import Turn, read_turn

_ENDINGS = ("chosen", "chosen_messages", "chosen_response", "completion")


def read_chat(raw: Fields) -> tuple[list[Message], list[Fields], list[int]]:
    """The messages, the tools, and the positions of the replies that the file wants trained.

    Raises LeftOut and UsageError, or a built-in error if `raw` is no chat.
    """
    row = filled(raw)
    if not all(marks_in(row)):
        raise LeftOut("marked_bad")
    given = row.get("messages") or row.get("conversations")
    turns, context = _turns_of(row, given)
    for turn in turns[:context]:
        turn.marks.append(False)
    system = read_turn({"role": "system", "content": one_of(row, "system", "system_prompt")})
    if system.text and (turns[0].role, turns[0].text) != ("system", system.text):
        turns.insert(0, system)
    tools = _tools_in(row) or _tools_in(filled(given[0]) if given else {})
    _check_order(turns)
    _pair_results(turns, bool(tools))
    wanted = [at for at, turn in enumerate(turns) if turn.role == "assistant" and all(turn.marks)]
    if any(turns[at].has_unclear_reasoning for at in wanted):
        raise LeftOut("unclear_reasoning")
    if not all(call.name for at in wanted for call in turns[at].calls):
        raise LeftOut("broken_call")
    return list(map(_message, turns)), tools, wanted


def _turns_of(row: Fields, given: Any) -> tuple[list[Turn], int]:
    """The turns, and how many are only context: a label or preference rates the last reply."""
    prompt, ending = row.get("prompt"), one_of(row, *_ENDINGS)
    turns = _read_turns(given or (prompt if ending and isinstance(prompt, list) else []))
    rejected = [key for key in row if key.startswith("rejected") and row[key]]
    if not ending or ending is True:
        if not turns:
            raise LookupError
        is_judged = rejected or row.keys() & LABELS
        return turns, len(turns) - 1 if is_judged else 0
    if isinstance(ending, str):
        ending = [{"role": "assistant", "content": ending}]
    last = _read_turns(ending if isinstance(ending, list) else [ending])
    if last[0].role in ("system", "user") and last[: len(turns)] == turns:
        return last, len(last) - 1
    if not turns:
        raise LookupError
    if turns[-len(last) :] == last:
        return turns, len(turns) - 1
    if turns[-1].role != "assistant" and last[0].role == "assistant":
        return [*turns, *last], len(turns)
    key = next(key for key in _ENDINGS if row.get(key))
    raise UsageError(f"`{key}` neither answers the messages nor repeats them. Remove one of them.")


def _read_turns(given: list[Fields]) -> list[Turn]:
    turns: list[Turn] = []
    for turn in map(read_turn, given):
        if turn.is_bare_call and turns and (reply := turns[-1]).role == "assistant":
            reply.text = "\n".join(filter(None, [reply.text, turn.text]))
            reply.thoughts += turn.thoughts
            reply.calls += turn.calls
            reply.marks += turn.marks
        else:
            turns.append(turn)
    return turns


def _check_order(turns: list[Turn]) -> None:
    roles = [turn.role for turn in turns]
    if roles[-1] == "user" and not any(turn.marks for turn in turns):
        raise LeftOut("unanswered")
    asked = roles[: roles.index("assistant")] if "assistant" in roles else roles
    is_split = ("assistant", "assistant") in pairwise(roles)
    if "system" in roles[1:] or "user" not in asked or is_split:
        raise LeftOut("unsupported")


def _pair_results(turns: list[Turn], has_tools: bool) -> None:
    """Templates print no ids, so results are put in the order of their calls."""
    for at, reply in enumerate(turns):
        if reply.role == "tool":
            continue
        end = next((n for n in range(at + 1, len(turns)) if turns[n].role != "tool"), len(turns))
        results = turns[at + 1 : end]
        # Without `tools`, the system message may well have asked for calls in plain text.
        if results and has_tools and not reply.calls:
            raise LeftOut("broken_call")
        reply.calls = [
            structs.replace(call, id=call.id or f"call_{at}_{n}")
            for n, call in enumerate(reply.calls)
        ]
        ids = [call.id for call in reply.calls]
        for result, id in zip(results, ids, strict=False):
            result.call_id = result.call_id or id
        if all(result.call_id in ids for result in results):
            turns[at + 1 : end] = sorted(results, key=lambda each: ids.index(each.call_id or ""))


def _message(turn: Turn) -> Message:
    reasoning = "\n\n".join(dict.fromkeys(turn.thoughts))
    return Message(turn.role, turn.text, reasoning, tuple(turn.calls), turn.call_id)


def _tools_in(fields: Fields) -> list[Fields]:
    listed = fields.get("tools") or fields.get("functions") or []
    listed = (decode_json(listed) or []) if isinstance(listed, str) else listed
    return [_tool(each) for each in (listed if isinstance(listed, list) else [listed])]


def _tool(raw: Any) -> Fields:
    """With all of its schema under `parameters`, since servers pass on nothing else."""
    tool = decode_json(raw) if isinstance(raw, str) else raw
    function = filled(tool.get("function") or tool)
    if "name" not in function:
        raise LeftOut("unsupported")
    if schema := one_of(function, "parameters", "input_schema", "inputSchema"):
        function["parameters"] = schema
    if function.get("required") and isinstance(schema, dict) and not schema.get("required"):
        function["parameters"] = schema | {"required": function["required"]}
    for moved in ("input_schema", "inputSchema", "required"):
        function.pop(moved, None)
    return {"type": "function", "function": function}
