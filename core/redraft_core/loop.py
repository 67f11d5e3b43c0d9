"""The loop. Each step reads the trajectory, does one thing and records it.

It keeps no state of its own, so resuming a case is the same as running it.
"""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from redraft_core import clock, compaction
from redraft_core.calls import BadArgument, checked_arguments
from redraft_core.errors import Failure
from redraft_core.files import checksum
from redraft_core.messages import Message, Tool, ToolCall, last_code_block, text_tool
from redraft_core.prompts import Prompts
from redraft_core.protocols import BadCall, ContextOverflow, Feedback, Model, Reply, Request, Task
from redraft_core.record import Ended, Extended, Observed, Opened, Record, Replied, Scored, Started
from redraft_core.settings import AGENT, RunSettings
from redraft_core.skills import Skill

PROMPTS = Prompts(Path(__file__).with_suffix(".yaml"))
FINISH = text_tool("finish", PROMPTS("finish_tool"))
READ_SKILL = text_tool("read_skill", PROMPTS("read_skill_tool"), "name")
MAX_MALFORMED_IN_A_ROW = 3
ROUNDS_SPENT = "rounds_spent"
"""The only ending that a larger budget reopens."""


def offered_tools(task: Task, settings: RunSettings) -> list[Tool]:
    reader = [READ_SKILL] if settings.skills else []
    return [*task.tools, *reader, task.submit, FINISH] if settings.actions == "tools" else []


class Loop:
    def __init__(
        self,
        task: Task,
        models: Mapping[str, Model],
        settings: RunSettings,
        record: Record,
        skills: Mapping[str, Skill] | None = None,
    ) -> None:
        self.task = task
        self.models = models
        self.settings = settings
        self.record = record
        self.skills = skills or {}
        self.state = record.trajectory
        self.tools = {tool.name: tool for tool in offered_tools(task, settings)}
        self.submit_name = task.submit.name if self.tools else None
        self.episode = task.open(record.folder, self.ask)
        self._replayable = deepcopy(self.state.side_replies)

    async def run(self) -> None:
        self.record.clock.start(self.settings.seconds - self.state.seconds)
        if self.state.ending == ROUNDS_SPENT and self.state.budget < self.settings.budget:
            self._extend()
        while self.state.ending is None:
            await self._step()

    async def ask(self, role: str, request: Request) -> Reply:
        """Ask a role other than the agent."""
        try:
            return await self._replay_or_call(role, request)
        except ContextOverflow as overflow:
            raise Failure(role, str(overflow)) from None

    async def _replay_or_call(self, role: str, request: Request) -> Reply:
        key = checksum([role, request])
        if self._replayable.get(key):
            return self._replayable[key].pop(0)
        return await self._call_model(role, request, key)

    async def _call_model(self, role: str, request: Request, key: str | None = None) -> Reply:
        reply = await self.models.get(role, self.models[AGENT]).answer(request)
        self.record.append(Replied(role, reply, key))
        return reply

    async def _step(self) -> None:
        state, settings = self.state, self.settings
        is_late = state.seconds >= settings.seconds
        if not state.contexts:
            self._open()
        elif state.unanswered:
            await self._answer_call(state.unanswered[0], is_late)
        elif state.contexts[-1][-1].message.role == "assistant" and not is_late:
            await self._read_reply(state.contexts[-1][-1].message)
        elif state.rounds and state.rounds[-1].feedback.stop and settings.control != "blind":
            self.record.append(Ended("accepted"))
        elif state.budget < settings.budget:
            self._extend()
        elif len(state.rounds) >= state.budget:
            self.record.append(Ended(ROUNDS_SPENT))
        elif is_late:
            await self._end_case("time_spent")
        elif settings.max_calls and len(state.calls) >= settings.max_calls:
            await self._end_case("calls_spent")
        elif settings.control == "restart" and state.rounds_in_context:
            await self.episode.reset()
            self._open()
        elif self._round_is_spent():
            await self._end_round(await self.episode.leftover())
        elif compaction.is_due(state, settings):
            await self._compact()
        else:
            await self._ask_agent()

    async def _ask_agent(self) -> None:
        try:
            await self._call_model(AGENT, Request(self.state.messages, self.state.tools))
        except ContextOverflow:
            if compaction.is_possible(self.state, self.settings):
                await self._compact()
            elif self.settings.control == "restart" and self.state.calls_in_round:
                await self._end_round(await self.episode.leftover())
            else:
                await self._end_case("context_overflow")

    async def _compact(self) -> None:
        ask = self._replay_or_call
        self.record.append(await compaction.compact(self.state, self.settings, ask, PROMPTS))

    def _open(self) -> None:
        settings = self.settings
        system = PROMPTS("system", settings=settings, submit=self.submit_name, skills=self.skills)
        messages = Message("system", system), Message("user", self.task.brief)
        self.record.append(Opened(messages, tuple(self.tools.values()), settings.budget))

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
        if not self.tools and (candidate := last_code_block(message.content, self.task.mark)):
            await self._end_round(candidate)
            return
        reminder = PROMPTS(
            "no_action", submit=self.submit_name, cut_off=self.state.last_reply.cut_off
        )
        if self._round_is_spent():
            await self._end_round(await self.episode.leftover(), otherwise=reminder)
        else:
            self.record.append(Observed(Message("user", reminder), malformed=True))

    async def _answer_call(self, call: ToolCall, is_late: bool) -> None:
        def result(text: str) -> Message:
            return Message("tool", text, tool_call_id=call.id)

        if is_late or self.state.calls_in_round == 0:
            self.record.append(Observed(result(PROMPTS("too_late", is_late=is_late))))
            return
        try:
            arguments = self._arguments(call)
            if call.name == self.submit_name:
                await self._end_round(await self.episode.candidate(arguments), call.id)
            elif call.name == FINISH.name:
                await self._end_case("finished", call.id)
            else:
                text = await self._use_tool(call, arguments)
                self.record.append(Observed(result(text + self._time_left())))
        except BadCall as refusal:
            self.record.append(Observed(result(str(refusal)), malformed=True))

    def _arguments(self, call: ToolCall) -> dict[str, Any]:
        if self.state.last_reply.cut_off:
            raise BadCall(PROMPTS("cut_off"))
        if call.name not in self.tools:
            raise BadCall(PROMPTS("unknown_tool", names=list(self.tools) or ["none"]))
        if call.name == FINISH.name and not self.state.rounds_in_context:
            raise BadCall(PROMPTS("nothing_to_finish"))
        if (given := call.parsed()) is None:
            raise BadCall(PROMPTS("not_json"))
        try:
            return checked_arguments(self.tools[call.name], given)
        except BadArgument as name:
            raise BadCall(PROMPTS("bad_argument", name=name)) from None

    async def _use_tool(self, call: ToolCall, arguments: dict[str, Any]) -> str:
        if call.name == READ_SKILL.name:
            if skill := self.skills.get(arguments["name"]):
                return skill.text
            raise BadCall(PROMPTS("unknown_skill"))
        note = self.record.folder / ".tool-seconds"
        if self.state.tool_started:
            clock.charge_noted(note)
            return PROMPTS("interrupted")
        with self.record.clock.noted_in(note):
            self.record.append(Started(call.id))
            return await self.episode.call(call.name, arguments)

    def _time_left(self) -> str:
        if self.settings.hours is None:
            return ""
        return "\n" + PROMPTS("time_left", minutes=max(0, int(clock.seconds_left() / 60)))

    async def _end_round(
        self, candidate: str | None, call_id: str | None = None, otherwise: str | None = None
    ) -> None:
        state, control = self.state, self.settings.control
        if candidate is None:
            feedback = Feedback(otherwise or PROMPTS("no_candidate"))
        else:
            feedback = await self.episode.feedback(state.round_number, candidate)
        left = state.budget - state.round_number
        best = state.plateau(feedback, self.settings.plateau) if left and not control else None
        is_withheld = control == "blind" and candidate is not None
        text = PROMPTS(
            "round_ended",
            feedback=PROMPTS("withheld") if is_withheld else feedback.text,
            is_leftover=bool(candidate and self.tools and not call_id),
            best=best,
            left=left,
        )
        message = Message("tool" if call_id else "user", text + self._time_left(), "", (), call_id)
        self.record.append(Scored(candidate, feedback, message, pointed_back_to=best))

    async def _end_case(self, reason: str, call_id: str | None = None) -> None:
        answer = Message("tool", PROMPTS("finished"), tool_call_id=call_id) if call_id else None
        if self.state.calls_in_round and (candidate := await self.episode.leftover()):
            await self._end_round(candidate, call_id)
            answer = None
        self.record.append(Ended(reason, answer))
