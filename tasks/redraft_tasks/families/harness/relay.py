"""Answers one case's requests from its record or from the models, and records the conversation."""

import math
import re
from collections.abc import Mapping, Sequence

import msgspec

from redraft_core.base.errors import Failure, Rejected
from redraft_core.base.files import checksum
from redraft_core.chat.markup import has_call
from redraft_core.chat.messages import Message, Tool, from_openai
from redraft_core.chat.replies import ContextOverflow, Reply
from redraft_core.chat.roles import AGENT, JUDGE, USER
from redraft_core.loop.loop import Loop
from redraft_core.loop.truncation import recorded_answer
from redraft_core.models.apis import raw_requests
from redraft_core.store.events import Ended, Observed, Opened, Scored
from redraft_core.store.outcomes import Effect, Feedback
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.families.harness.catalogue import REPLIES_SPENT, UNUSABLE
from redraft_tasks.families.harness.noise import Noise
from redraft_tasks.families.harness.process import PARTY, Object
from redraft_tasks.families.harness.task import Outcome

_PASSED_ON = "messages", "tools", "tool_choice", "seed"
"""The model's name and the sampling options come from the run's settings instead."""
_UNREAD = "the harness cannot use its reply"
"""How a failure begins that a role's reply caused, and not its endpoint. Resumes look for it."""
_CUT_OFF = "its reply was cut off. If that recurs, raise its max_output_tokens in a new run"
_BARE_CALL = re.compile(r'\{\s*"name":\s*"[\w.-]+",\s*"arguments":')
_LIMIT = "--max-replies is reached"


class Relay:
    def __init__(self, loop: Loop, noise: Noise, max_replies: int | None) -> None:
        self._max_replies = max_replies or math.inf
        self._models, self._record, self._state = loop.models, loop.record, loop.state
        self._known, self._noise = _recorded_replies(loop.state), noise
        self._last: tuple[str, Reply] | None = None
        self._agents_fault: str | None = None

    async def respond(self, body: Object) -> tuple[int, Object]:
        """Answer a chat completion request, whose `model` field holds the role."""
        role, fields = body["model"], {key: body[key] for key in _PASSED_ON if key in body}
        effects: dict[int, Effect] = {}
        if role == AGENT:
            fields["messages"], effects = self._noise.for_agent(body["messages"])
        elif role == USER:
            fields["messages"] = self._noise.for_user(body["messages"])
        messages = list(map(from_openai, fields["messages"]))
        key = _key(messages) if role == AGENT else checksum([role, fields])
        if known := self._known.get(key):
            reply = known.pop(0)
        else:
            if role == AGENT:
                self._record_prompt(messages, body.get("tools") or [], effects)
                if self._state.counted_calls >= self._max_replies:
                    return self._refuse(REPLIES_SPENT, _LIMIT)
            request = raw_requests.RawRequest(messages, fields=fields)
            side = None if role == AGENT else key
            try:
                reply = await recorded_answer(self._models[role], role, request, self._record, side)
            except ContextOverflow as overflow:
                if role != AGENT:
                    raise Failure(role, str(overflow)) from None
                return self._refuse("context_overflow", str(overflow))
            except Rejected as refusal:
                # Servers refuse a history with an empty reply, or a call that they cannot parse.
                from_agent = (message for message in messages if message.role == "assistant")
                if role != AGENT or not any(map(_is_unusable, from_agent)):
                    raise
                return self._refuse(UNUSABLE, refusal.detail)
        if reply.cut_off and role != AGENT:
            raise Failure(role, _CUT_OFF)
        self._last = role, reply
        return 200, raw_requests.completion(reply) | {"model": role}

    def end(self, outcome: Outcome) -> None:
        """Raises Failure for an error in the harness that the agent did not cause."""
        if self._agents_fault == REPLIES_SPENT:  # The harness would call it a bad request.
            outcome = Outcome(
                False, REPLIES_SPENT, _LIMIT, name=outcome.name, memory=outcome.memory
            )
        if outcome.error:
            role, reply = self._last or (None, None)
            is_unusable = reply and _is_unusable(reply.message)
            if role == AGENT and is_unusable:
                self._agents_fault = self._agents_fault or UNUSABLE
            if not self._agents_fault:
                words = reply.message.content[:80] if reply else ""
                error = " ".join(outcome.error.split())[:400]
                if role == JUDGE or (role == USER and is_unusable):
                    raise Failure(role, f"{_UNREAD} {words!r}: {error}")
                after = f" (after the {role}'s reply {words!r})" if role else ""
                raise Failure(PARTY, error + after)
            outcome.ending = self._agents_fault
        summary = "passed" if outcome.passed else outcome.error or outcome.reason or outcome.ending
        note = Message("user", f"[The harness, unseen by the agent: {summary}]")
        if not self._state.contexts:  # A simulated user may leave at once.
            self._record.append(Opened((Message("system"),), (), 1))
        candidate = msgspec.json.encode(outcome).decode()
        self._record.append(Scored(candidate, Feedback("", 0), note, by_plain_reply=True))
        self._record.append(Ended(outcome.ending))

    def _refuse(self, fault: str, words: str) -> tuple[int, Object]:
        """An HTTP 400, which the harness handles as it would the endpoint's own refusal."""
        self._agents_fault = fault
        return 400, {"error": {"message": words}}

    def _record_prompt(
        self, messages: Sequence[Message], tools: Sequence[Object], effects: Mapping[int, Effect]
    ) -> None:
        known = self._state.messages if self._state.contexts else []
        new = messages[len(known) :]
        is_same = known and _key(known) == _key(messages[: len(known)])
        if is_same and not any(message.role == "assistant" for message in new):
            for at, message in enumerate(new, len(known)):
                self._record.append(Observed(message, effect=effects.get(at)))
            return
        functions = (tool["function"] for tool in tools)
        offered = (Tool(f["name"], f.get("description", ""), f["parameters"]) for f in functions)
        self._record.append(Opened(tuple(messages), tuple(offered), 1))


def calls_as_text(state: Trajectory) -> int:
    from_agent = (call.reply.message for _, call in state.calls if call.role == AGENT)
    texts = (message.content for message in from_agent if not message.tool_calls)
    return sum(has_call(text) or bool(_BARE_CALL.search(text)) for text in texts)


def _key(messages: Sequence[Message]) -> str:
    """Leaves out the agent's own messages, which each harness reformats before sending back."""
    return checksum([None if message.role == "assistant" else message for message in messages])


def _recorded_replies(state: Trajectory) -> dict[str, list[Reply]]:
    """A harness cannot resume a case, so it starts again and is given the same replies."""
    calls = [call for _, call in state.calls if not call.unused]
    known = {call.request: [call.reply] for call in calls if call.request}
    failures = state.failed_since_reply
    has_crashed = any(each.party == PARTY or each.detail.startswith(_UNREAD) for each in failures)
    if calls and (calls[-1].reply.cut_off or has_crashed):
        known.pop(calls[-1].request or "", None)  # Or the case would fail on it again.
    replies = {id(call.reply.message): call.reply for call in calls}
    for turns in state.contexts:
        messages = [turn.message for turn in turns]
        for at, message in enumerate(messages):
            if id(message) in replies:
                # A harness may repeat a request, as VitaBench does after an empty reply.
                known.setdefault(_key(messages[:at]), []).append(replies[id(message)])
    return known


def _is_unusable(message: Message) -> bool:
    if not message.tool_calls:
        return not message.content.strip()
    return any(call.parsed() is None or not call.arguments for call in message.tool_calls)
