"""A question in the loop. The agent's own confidence selects, and a review is the feedback."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

from msgspec import structs

from redraft_core.base.console import counted
from redraft_core.base.errors import Rejected, UsageError
from redraft_core.base.files import checksum, well_formed
from redraft_core.base.prompts import fill
from redraft_core.chat.messages import text_tool
from redraft_core.chat.replies import Ask
from redraft_core.chat.roles import SUMMARISER
from redraft_core.loop.calls import UPDATE_CONTEXT
from redraft_core.loop.contexts import ask_about
from redraft_core.loop.task import BadCall, Episode, Fork, RoundRules, Task, TaskInfo
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_tasks.families.research.answers import PROMPTS, Answer, TieredReviewer, read_confidence
from redraft_tasks.families.research.browsing.browser import Browser
from redraft_tasks.families.research.browsing.citations import cited
from redraft_tasks.families.research.browsing.leaks import LeakGuard
from redraft_tasks.families.research.browsing.page_memory import PageMemoryLimit
from redraft_tasks.families.research.questions import Question
from redraft_tasks.families.research.scoring import Scoring, read_prompt
from redraft_tasks.families.research.sets import QuestionSet
from redraft_tasks.families.research.settings import ResearchTrackSettings
from redraft_tasks.families.research.sources import Sources, open_sources
from redraft_tasks.family import RESEARCH
from redraft_tasks.training import UNSEEN
from redraft_tasks.web.documents import UNSEARCHED, Unavailable
from redraft_tasks.web.parts import PartAddress, word_boundary

MOST_IN_A_CALL = 10
LONGEST_EXTRACT = 12_000
MOST_NAMED = 5
_CONTINUES = "[The document goes on, and the rest was not read. To read on, visit {}]"
_CUT_SHORT = "[The extract was too long, and ends here. Visit again with a narrower goal.]"
_TEXTS = {"type": "array", "items": {"type": "string"}}
_EVIDENCE = {"type": "object", "properties": {n: {"type": "string"} for n in ("evidence", "url")}}
SEARCH = text_tool("search", PROMPTS("search_tool"), query=_TEXTS)
SCHOLAR = text_tool("google_scholar", PROMPTS("scholar_tool"), query=_TEXTS)
VISIT = text_tool("visit", PROMPTS("visit_tool"), url=_TEXTS, goal={"type": "string"})
CODE = text_tool("code_interpreter", PROMPTS("code_tool"), "code")
ANSWER = text_tool(
    "finish",
    PROMPTS("finish_tool"),
    "answer",
    evidences={"type": "array", "items": _EVIDENCE, "default": []},
    confidence={"type": "string", "default": ""},
)


@dataclass(frozen=True)
class ResearchResources:
    """What the questions of one run share."""

    track: QuestionSet
    revision: str | None
    settings: ResearchTrackSettings
    scoring: Scoring
    prompt: str = ""
    sources: Sources = field(default_factory=Sources)
    interpreter: Callable[[str], Awaitable[str]] | None = None
    page_memory: PageMemoryLimit = field(default_factory=PageMemoryLimit)


@asynccontextmanager
async def open_resources(
    track: QuestionSet, revision: str | None, settings: ResearchTrackSettings, only_grades: bool
) -> AsyncIterator[ResearchResources]:
    if not only_grades and settings.actions != "tools":
        raise UsageError(
            "Research needs tools, and so --actions tools. For a model without them, try "
            "--tool-format text."
        )
    scoring = track.scoring.of(track.name, track.needs_judge, settings)
    if only_grades:
        yield ResearchResources(track, revision, settings, scoring)
        return
    file = settings.prompt_file
    prompt = read_prompt(file, "question") if file else track.prompt or PROMPTS("brief")
    async with AsyncExitStack() as stack:
        interpreter = None
        if settings.code_interpreter:
            from redraft_tasks.families.research.interpreter import open_interpreter

            interpreter = await stack.enter_async_context(open_interpreter(settings))
        sources = await stack.enter_async_context(open_sources(settings))
        yield ResearchResources(track, revision, settings, scoring, prompt, sources, interpreter)


class ResearchTask(Task):
    submit = ANSWER
    rules = RoundRules(
        exclusive_tools=(ANSWER.name, UPDATE_CONTEXT.name), tools_can_repeat=True, must_answer=True
    )

    def __init__(self, question: Question, resources: ResearchResources) -> None:
        self.question, self.resources = question, resources
        sources, settings = resources.sources, resources.settings
        self.info = TaskInfo(
            question.id,
            RESEARCH,
            source=f"question-{checksum(question.text)}",
            checksum=checksum([question.text, question.gold, question.answer_type]),
            prompts=checksum([PROMPTS.checksum, resources.prompt, sources.corpus_checksum]),
            revision=resources.revision,
            is_scored=question.gold is not None,
            grader=resources.scoring.checksum,
            is_private=resources.track.is_private,
        )
        self.brief = fill(resources.prompt, question=question.text)
        scholar = [] if sources.is_corpus else [SCHOLAR]
        code = [CODE] if resources.interpreter else []
        self.tools = [SEARCH, *scholar, VISIT, *code, UPDATE_CONTEXT]
        self.reviewer = TieredReviewer(question.text, settings.plausible_at, settings.review_tokens)

    def open(self, folder: Path, ask: Ask) -> "ResearchEpisode":
        return ResearchEpisode(self, folder, ask)


class ResearchEpisode(Episode):
    def __init__(self, task: ResearchTask, folder: Path, ask: Ask) -> None:
        question, track, sources = task.question, task.resources.track, task.resources.sources
        self._question, self._resources, self._ask = question, task.resources, ask
        guard = LeakGuard(question.text, question.canary, track.is_benchmark)
        # A user who only wants an answer, or searches their own documents, needs no leak filter.
        is_guarded = task.info.is_scored and (track.is_benchmark or not sources.is_corpus)
        self._browser = Browser(sources, folder, guard if is_guarded else None)
        self._grades: dict[str, Verdict] = {}

    async def opening(self) -> None:
        if names := self._resources.sources.unsearched:  # Stored, since a regrade opens no corpus.
            some = ", ".join(names[:MOST_NAMED]) + (", ..." if names[MOST_NAMED:] else "")
            self._browser.store.note(f"{UNSEARCHED}{counted(len(names), 'file')} ({some})", "")

    async def restore(self, fork: Fork) -> None:
        """No page or search is paid for twice in a case."""
        self._browser = cast(ResearchEpisode, fork.case)._browser.for_chain(fork.folder)

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        if tool == CODE.name and self._resources.interpreter:
            return await self._resources.interpreter(arguments["code"])
        if tool == VISIT.name:
            return await _for_each("url", arguments, lambda url: self._read(url, arguments["goal"]))

        async def search(query: str) -> str:
            hits = await self._browser.search(query, tool == SCHOLAR.name)
            return PROMPTS("hits", query=query, hits=hits)

        return await _for_each("query", arguments, search)

    async def candidate(self, arguments: dict[str, Any]) -> str:
        if not any(c.isprintable() and not c.isspace() for c in arguments["answer"]):
            raise BadCall(PROMPTS("empty_answer"))
        confidence = read_confidence(arguments["confidence"])
        return str(Answer(arguments["answer"].strip(), confidence, arguments["evidences"]))

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        return str(Answer(last_words)) if last_words else None

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        confidence = Answer.read(candidate).confidence
        rank = -1 if confidence is None else confidence
        text = PROMPTS("answered", confidence=confidence)
        return Feedback(text, rank, stop=rank >= self._resources.settings.accept_at)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        given = Answer.read(candidate)
        if given.answer not in self._grades:  # One answer is never paid for, or judged, twice.
            verdict = await self._resources.scoring.grade(self._question, given.answer, self._ask)
            self._grades[given.answer] = verdict
        verdict = self._grades[given.answer]
        details = structs.asdict(given) | verdict.details
        if unseen := await self._browser.unseen(cited(given.evidences)):
            details[UNSEEN] = unseen
        return structs.replace(verdict, details=details)

    def counters(self) -> dict[str, int]:
        return self._browser.store.counters()

    def searches(self) -> int:
        counts = self.counters()
        return counts.get("searches", 0) + counts.get("scholar_searches", 0)

    async def _read(self, url: str, goal: str) -> str:
        place, page_memory = PartAddress.of(url), self._resources.page_memory
        visit = partial(self._browser.visit, str(place._replace(start=0)))
        page = await visit()
        if not page_memory.has(size := len(page.text)):
            page.text = ""  # Free the memory while waiting. The text is read back from the store.
        async with page_memory.take(size):
            page = page if page.text else await visit()
            if not (text := page.text[place.start :]):
                raise Unavailable("it has no such part")
            extract, read = await self._extract(url, goal, text)
        lines = [f"From {url}:", extract]
        if read < len(text):
            lines.append(_CONTINUES.format(place._replace(start=place.start + read)))
        elif page.has_more:
            lines.append(_CONTINUES.format(PartAddress(place.document, place.part + 1)))
        return "\n".join(lines)

    async def _extract(self, url: str, goal: str, text: str) -> tuple[str, int]:
        """The extract that serves the goal, and how many characters were read for it."""
        read = 0

        def prompt(length: int) -> str:
            nonlocal read
            read = word_boundary(text, length)
            return PROMPTS("extract", goal=goal, text=text[:read])

        try:
            extract = await ask_about(self._ask, SUMMARISER, prompt, len(text))
        except Rejected:
            extract = ""
        if not extract:
            self._browser.store.note("pages_shown_raw", url)
            read = word_boundary(text, LONGEST_EXTRACT)
            return text[:read], read
        if len(extract) > LONGEST_EXTRACT:
            extract = f"{extract[: word_boundary(extract, LONGEST_EXTRACT)]}\n{_CUT_SHORT}"
        return extract, read


async def _for_each(
    name: str, arguments: dict[str, Any], work: Callable[[str], Awaitable[str]]
) -> str:
    """Run `work` on each item of a list argument, which a model may also send as one string."""
    items = arguments[name]
    if isinstance(items, str):
        with suppress(ValueError, RecursionError):
            items = json.loads(items) if items.lstrip().startswith("[") else items
    items = items if isinstance(items, list) else [items]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise BadCall(PROMPTS("not_a_list", name=name))
    items = list(dict.fromkeys(well_formed(item.strip()) for item in items))

    async def attempt(item: str) -> str:
        try:
            return await work(item)
        except Unavailable as reason:
            return PROMPTS("unavailable", asked=item, reason=reason)

    # All are awaited, so that one failure does not discard results that were paid for.
    outcomes = await asyncio.gather(*map(attempt, items[:MOST_IN_A_CALL]), return_exceptions=True)
    texts = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        texts.append(outcome)
    if items[MOST_IN_A_CALL:]:
        texts.append(PROMPTS("too_many", most=MOST_IN_A_CALL))
    return "\n\n".join(texts)
