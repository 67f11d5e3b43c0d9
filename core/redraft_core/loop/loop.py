"""The loop. Each step reads the trajectory, does one thing and records it.

It keeps no state of its own, so resuming a case is the same as running it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import structs

from redraft_core.base import clock
from redraft_core.base.files import checksum
from redraft_core.chat.code_blocks import find_program
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import ContextOverflow, Model, Reply, Request
from redraft_core.chat.roles import AGENT
from redraft_core.costs.prices import RunPrices
from redraft_core.loop import contexts
from redraft_core.loop.budget import Budget
from redraft_core.loop.calls import (
    FINISH,
    READ_SKILL,
    UPDATE_CONTEXT,
    checked_arguments,
    offered_tools,
)
from redraft_core.loop.prompts import PROMPTS
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.task import BadCall, Opening, Task
from redraft_core.loop.truncation import recorded_answer
from redraft_core.store.events import (
    ROUNDS_SPENT,
    Ended,
    Extended,
    Observed,
    Opened,
    Reviewed,
    Scored,
    Started,
)
from redraft_core.store.outcomes import Effect, Feedback
from redraft_core.store.record import Record
from redraft_core.store.skills import Skill


class Strategy(Protocol):
    """Decides what each round after the first starts from. Its only state is the record."""

    @property
    def starts_afresh(self) -> bool:
        """The agent does not see earlier rounds, so a full context ends only the current one."""

    async def next(self, loop: "Loop") -> Opened | Reviewed | None:
        """The next round's context, which the loop records. None continues the conversation."""


@dataclass(eq=False)
class Loop:
    task: Task
    models: Mapping[str, Model]
    settings: LoopSettings
    record: Record
    strategy: Strategy
    prices: RunPrices
    skills: Mapping[str, Skill] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        task, settings = self.task, self.settings
        self.state = self.record.trajectory
        self.budget = Budget(self.state, settings, task.rules.must_answer, self.prices)
        self.tools = offered_tools(task, settings)
        self.submit_name = task.submit.name if task.submit and self.tools else None
        # If a review is the task's feedback, `blind` only skips the review.
        self.is_blind = settings.control == "blind" and task.reviewer is None
        self.episode = task.open(self.record.folder, self.ask)
        self.episode.attach(self.state, self.seed)
        self._replayable = {key: [*said] for key, said in self.state.side_replies.items()}

    async def run(self) -> None:
        self.record.clock.start(self.settings.seconds - self.state.seconds)
        if self.state.ending == ROUNDS_SPENT and self.state.budget < self.settings.budget:
            self._extend()
        with self.record.kept_open():
            while self.state.ending is None:
                await self._step()

    async def ask(self, role: str, request: Request) -> Reply:
        """Ask a role other than the agent, unless the record holds the answer."""
        key = checksum([role, request])
        if self._replayable.get(key):
            return self._replayable[key].pop(0)
        return await self._call_model(role, request, key)

    async def _call_model(self, role: str, request: Request, key: str | None = None) -> Reply:
        model = self.models.get(role) or self.models[AGENT]
        return await recorded_answer(model, role, request, self.record, key)

    async def _step(self) -> None:
        state, settings, budget = self.state, self.settings, self.budget
        if not state.contexts:
            self.record.append(await self.fresh_context())
        elif state.unanswered:
            await self._answer_call(state.unanswered[0])
        elif state.contexts[-1][-1] is state.last_reply and not budget.is_late:
            await self._read_reply(state.last_reply.message)
        elif state.rounds and state.rounds[-1].feedback.stop and not self.is_blind:
            self.record.append(Ended("accepted"))
        elif state.budget < settings.budget:
            self._extend()
        elif len(state.rounds) >= state.budget:
            self.record.append(Ended(ROUNDS_SPENT))
        elif not state.side_replies and (reason := budget.ending()):
            await self._end_case(reason)
        elif state.awaits_strategy and (context := await self.strategy.next(self)):
            self.record.append(context)
        elif budget.round_is_spent:
            await self._end_round(await self.episode.unsubmitted_work(state.last_words))
        elif contexts.needs_compacting(state, settings):
            await self._compact()
        elif budget.is_last_chance and not state.is_forced:
            demand = Message("user", PROMPTS("answer_now", submit=self.submit_name))
            self.record.append(Observed(demand, forces=True))
        else:
            await self._ask_agent()

    async def _ask_agent(self) -> None:
        try:
            await self._call_model(AGENT, Request(self.state.messages, self.state.tools))
        except ContextOverflow:
            if contexts.can_be_compacted(self.state, self.settings):
                await self._compact(is_full=True)
            elif self.state.calls_in_round and self.strategy.starts_afresh:
                await self._end_round(await self.episode.unsubmitted_work())
            else:
                await self._end_case("context_overflow")

    async def _compact(self, is_full: bool = False) -> None:
        # The notes must not bring back rounds that the strategy hides from the agent.
        tells = not self.strategy.starts_afresh
        compacted = await contexts.compact(self.state, self.settings, self.ask, tells, is_full)
        self.record.append(compacted)

    async def fresh_context(self) -> Opened:
        opening = await self.episode.opening() or self._usual_opening()
        system, *rest = opening.messages
        extra = "\n\n" + PROMPTS("skills", skills=self.skills) if self.skills else ""
        messages, at = [Message("system", system.content + extra), *rest], opening.skill_at
        messages[at] = structs.replace(messages[at], content=messages[at].content + opening.skill)
        tools, budget = tuple(self.tools.values()), self.settings.budget
        start = self.episode.start_feedback()
        opened = Opened(tuple(messages), tools, budget, opening.skill, opening.reasons, start)
        return structs.replace(opened, skill_at=at, request=opening.request)

    def _usual_opening(self) -> Opening:
        system = PROMPTS("system", settings=self.settings, submit=self.submit_name)
        return Opening((Message("system", system), Message("user", self.task.brief)))

    def _extend(self) -> None:
        budget = self.settings.budget
        text = PROMPTS("extended", rounds=budget, left=budget - len(self.state.rounds))
        # Without `submit`, the agent knows of no rounds, and would take this for its user's words.
        self.record.append(Extended(budget, Message("user", text) if self.task.submit else None))

    async def _read_reply(self, message: Message) -> None:
        """Act on a reply that called no tool."""
        words, is_plain = self.state.last_words, self.task.submit is None
        if is_plain and words:
            await self._pass_to_user(words)
            return
        rules, cut_off = self.task.rules, self.state.last_reply.cut_off
        reminder = ""
        if not (self.tools or is_plain):
            seen = [turn.message.content for turn in self.state.contexts[-1][:-1]]
            code = find_program(
                message.content, rules.suffix, rules.candidate_pattern, cut_off, seen
            )
            try:
                code = await self.episode.candidate_in(message.content, cut_off, code or None)
            except BadCall as refusal:
                code, reminder = None, str(refusal)
            if code is not None:
                await self._end_round(code)
                return
        facts = {"submit": self.submit_name, "cut_off": cut_off, "is_plain": is_plain}
        reminder = reminder or PROMPTS("no_action", **facts)
        if self.budget.round_is_spent or (self.state.is_forced and words):
            await self._end_round(await self.episode.unsubmitted_work(words), otherwise=reminder)
        else:
            self.record.append(Observed(Message("user", reminder), malformed=True))

    async def _pass_to_user(self, words: str) -> None:
        if not self.budget.round_is_spent and (said := await self.episode.user_reply(words)):
            self.record.append(Observed(Message("user", said)))
        else:
            await self._end_round(await self.episode.unsubmitted_work(words))

    async def _answer_call(self, call: ToolCall) -> None:
        def result(text: str) -> Message:
            return Message("tool", text, tool_call_id=call.id)

        if self.budget.is_late or self.state.calls_in_round == 0:
            self.record.append(Observed(result(PROMPTS("too_late", is_late=self.budget.is_late))))
            return
        try:
            arguments = checked_arguments(call, self.tools, self.task, self.state)
            tool = self.tools[call.name]  # A user's own tool may have the name of one of ours.
            if call.name == self.submit_name:
                await self._end_round(await self.episode.candidate(arguments), call.id)
            elif tool is FINISH:
                await self._end_case("finished", call.id)
            elif tool is UPDATE_CONTEXT:
                done = result(PROMPTS("updated"))
                self.record.append(contexts.from_own_notes(self.state, arguments["context"], done))
            elif self.state.tool_started:
                clock.charge_saved(self.record.tool_note)
                lost = result(PROMPTS("interrupted") + self._time_left())
                self.record.append(Observed(lost, interrupted=True))
            else:
                used = await self._use_tool(call, arguments)
                text, effect = (used, None) if isinstance(used, str) else used
                self.record.append(Observed(result(text + self._time_left()), effect=effect))
        except BadCall as refusal:
            self.record.append(Observed(result(str(refusal)), malformed=True))

    async def _use_tool(
        self, call: ToolCall, arguments: dict[str, Any]
    ) -> str | tuple[str, Effect]:
        if self.tools[call.name] is READ_SKILL:
            if self.skills and (skill := self.skills.get(arguments["name"])):
                return skill.text
            raise BadCall(PROMPTS("unknown_skill"))
        if self.task.rules.tools_can_repeat:
            return await self.episode.call(call.name, arguments)
        with self.record.clock.saved_in(self.record.tool_note):
            self.record.append(Started(call.id))
            return await self.episode.call(call.name, arguments)

    def _time_left(self) -> str:
        if self.settings.hours is None or self.task.rules.must_answer or not self.task.submit:
            return ""
        return "\n" + PROMPTS("time_left", minutes=max(0, int(clock.seconds_left() / 60)))

    async def _end_round(
        self, candidate: str | None, call_id: str | None = None, otherwise: str | None = None
    ) -> None:
        state, patience = self.state, self.settings.rounds_to_a_hint
        if candidate is None:
            feedback = Feedback(otherwise or PROMPTS("no_candidate"))
        else:
            feedback = await self.episode.feedback(self.record.round_number, candidate)
        left = state.budget - state.round_number
        best = state.plateau(feedback, patience) if left else None
        is_withheld = self.is_blind and candidate is not None
        text = PROMPTS(
            "round_ended",
            feedback=PROMPTS("withheld") if is_withheld else feedback.text,
            is_leftover=bool(candidate and self.submit_name and not call_id),
            best=best,
            left=left,
        )
        message = Message("tool" if call_id else "user", text + self._time_left(), "", (), call_id)
        is_plain = self.task.submit is None and bool(state.last_words)
        self.record.append(
            Scored(candidate, feedback, message, best, self.episode.searches(), is_plain)
        )

    async def _end_case(self, reason: str, call_id: str | None = None) -> None:
        answer = Message("tool", PROMPTS("finished"), tool_call_id=call_id) if call_id else None
        if self.state.calls_in_round and (candidate := await self.episode.unsubmitted_work()):
            await self._end_round(candidate, call_id)
            answer = None
        self.record.append(Ended(reason, answer))
