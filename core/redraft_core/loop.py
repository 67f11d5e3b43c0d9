"""The loop. Each step reads the trajectory, does one thing and records it.

It keeps no state of its own, so resuming a case is the same as running it.
"""

import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

from redraft_core.errors import Failure
from redraft_core.files import checksum
from redraft_core.messages import Message, Tool, ToolCall, last_code_block, text_tool
from redraft_core.prompts import Prompts
from redraft_core.protocols import ContextOverflow, Feedback, Model, Reply, Request, Task
from redraft_core.record import Ended, Extended, Observed, Opened, Record, Replied, Scored, Started
from redraft_core.settings import AGENT, RunSettings

PROMPTS = Prompts(Path(__file__).with_suffix(".yaml"))
FINISH = text_tool("finish", PROMPTS("finish_tool"))
MAX_MALFORMED_IN_A_ROW = 3
ROUNDS_SPENT = "rounds_spent"
"""The only ending that a larger budget reopens."""


def offered_tools(task: Task, settings: RunSettings) -> list[Tool]:
    return [*task.tools, task.submit, FINISH] if settings.actions == "tools" else []


def select(rounds: Sequence[Scored]) -> int | None:
    """The number of the round whose feedback ranks highest. The earliest wins a tie."""
    ranks = {n: r.feedback.rank for n, r in enumerate(rounds, 1) if r.feedback.rank is not None}
    return max(ranks, key=ranks.__getitem__, default=None)


class Loop:
    def __init__(
        self, task: Task, models: Mapping[str, Model], settings: RunSettings, record: Record
    ) -> None:
        self.task = task
        self.models = models
        self.settings = settings
        self.record = record
        self.state = record.trajectory
        self.tools = {tool.name: tool for tool in offered_tools(task, settings)}
        self.submit_name = task.submit.name if self.tools else None
        self.episode = task.open(record.folder, self.ask)
        self._replayable = deepcopy(self.state.side_replies)

    async def run(self) -> None:
        if self.state.ending == ROUNDS_SPENT and self.state.budget < self.settings.budget:
            self._extend()
        while self.state.ending is None:
            await self._step()

    async def ask(self, role: str, request: Request) -> Reply:
        """Ask a role other than the agent, unless the record holds the answer."""
        key = checksum([role, request])
        if self._replayable.get(key):
            return self._replayable[key].pop(0)
        try:
            return await self._call_model(role, request, key)
        except ContextOverflow as overflow:
            raise Failure(role, str(overflow)) from None

    async def _call_model(self, role: str, request: Request, key: str | None = None) -> Reply:
        started = time.monotonic()
        reply = await self.models.get(role, self.models[AGENT]).answer(request)
        self.record.append(Replied(role, reply, round(time.monotonic() - started, 3), key))
        return reply

    async def _step(self) -> None:
        state, settings = self.state, self.settings
        if not state.contexts:
            self._open()
        elif state.unanswered:
            await self._answer_call(state.unanswered[0])
        elif state.contexts[-1][-1].message.role == "assistant":
            await self._read_reply(state.contexts[-1][-1].message)
        elif state.rounds and state.rounds[-1].feedback.stop and settings.control != "blind":
            self.record.append(Ended("accepted"))
        elif state.budget < settings.budget:
            self._extend()
        elif len(state.rounds) >= state.budget:
            self.record.append(Ended(ROUNDS_SPENT))
        elif settings.max_calls and len(state.calls) >= settings.max_calls:
            self.record.append(Ended("calls_spent"))
        elif settings.control == "restart" and state.rounds_in_context:
            await self.episode.reset()
            self._open()
        elif self._round_is_spent():
            self._end_round(None, Feedback(PROMPTS("no_candidate")))
        else:
            await self._ask_agent()

    async def _ask_agent(self) -> None:
        try:
            await self._call_model(AGENT, Request(self.state.messages, self.state.tools))
        except ContextOverflow:
            if self.settings.control == "restart" and self.state.calls_in_round:
                self._end_round(None, Feedback(PROMPTS("no_candidate")))
            else:
                self.record.append(Ended("context_overflow"))

    def _open(self) -> None:
        system = PROMPTS("system", rounds=self.settings.budget, submit=self.submit_name)
        messages = Message("system", system), Message("user", self.task.brief)
        self.record.append(Opened(messages, tuple(self.tools.values()), self.settings.budget))

    def _extend(self) -> None:
        budget = self.settings.budget
        text = PROMPTS("extended", rounds=budget, left=budget - len(self.state.rounds))
        self.record.append(Extended(budget, Message("user", text)))

    def _round_is_spent(self) -> bool:
        return (
            self.state.calls_in_round >= self.settings.calls_per_round
            or self.state.malformed_in_a_row >= MAX_MALFORMED_IN_A_ROW
        )

    async def _read_reply(self, message: Message) -> None:
        """Act on a reply that called no tool."""
        if not self.tools and (candidate := last_code_block(message.content)):
            await self._hand_in(candidate)
            return
        reminder = PROMPTS(
            "no_action", submit=self.submit_name, cut_off=self.state.last_reply.cut_off
        )
        if self._round_is_spent():
            self._end_round(None, Feedback(reminder))
        else:
            self.record.append(Observed(Message("user", reminder), malformed=True))

    async def _answer_call(self, call: ToolCall) -> None:
        def result(text: str) -> Message:
            return Message("tool", text, tool_call_id=call.id)

        arguments = call.parsed() or {}
        if self.state.calls_in_round == 0:
            self.record.append(Observed(result(PROMPTS("round_is_over"))))
        elif refusal := self._refusal(call):
            self.record.append(Observed(result(refusal), malformed=True))
        elif call.name == self.submit_name:
            await self._hand_in(arguments[self.task.submit.parameters["required"][0]], call.id)
        elif call.name == FINISH.name:
            self.record.append(Ended("finished", result(PROMPTS("finished"))))
        elif self.state.tool_started:
            self.record.append(Observed(result(PROMPTS("interrupted"))))
        else:
            self.record.append(Started(call.id))
            self.record.append(Observed(result(await self.episode.call(call.name, arguments))))

    def _refusal(self, call: ToolCall) -> str | None:
        """Why the call cannot run, in words for the agent."""
        if self.state.last_reply.cut_off:
            return PROMPTS("cut_off")
        if call.name not in self.tools:
            return PROMPTS("unknown_tool", names=list(self.tools) or ["none"])
        if (arguments := call.parsed()) is None:
            return PROMPTS("not_json")
        schema = self.tools[call.name].parameters
        for name in schema.get("required", ()):
            value = arguments.get(name)
            is_text = schema["properties"][name].get("type") == "string"
            if value is None or (is_text and not (isinstance(value, str) and value.strip())):
                return PROMPTS("bad_argument", name=name)
        if call.name == FINISH.name and not self.state.rounds_in_context:
            return PROMPTS("nothing_to_finish")
        return None

    async def _hand_in(self, candidate: str, call_id: str | None = None) -> None:
        feedback = await self.episode.feedback(self.state.round_number, candidate)
        self._end_round(candidate, feedback, call_id)

    def _end_round(
        self, candidate: str | None, feedback: Feedback, call_id: str | None = None
    ) -> None:
        is_withheld = self.settings.control == "blind" and candidate is not None
        text = PROMPTS(
            "round_ended",
            feedback=PROMPTS("withheld") if is_withheld else feedback.text,
            left=self.state.budget - self.state.round_number,
        )
        message = Message("tool" if call_id else "user", text, tool_call_id=call_id)
        self.record.append(Scored(candidate, feedback, message))
