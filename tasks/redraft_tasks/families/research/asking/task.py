"""A research task whose answers are checked against the pages that the agent read."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from redraft_core.base.errors import UsageError
from redraft_core.base.files import checksum
from redraft_core.base.prompts import Prompts
from redraft_core.chat.messages import text_tool
from redraft_core.chat.replies import Ask
from redraft_core.loop.calls import UPDATE_CONTEXT
from redraft_core.store.outcomes import Feedback
from redraft_tasks.families.research.answers import Answer, read_confidence
from redraft_tasks.families.research.asking.evidence import CheckedAnswer, checked
from redraft_tasks.families.research.questions import LONGEST_QUESTION, Question
from redraft_tasks.families.research.sets import QUESTIONS_SPEC, require_research_extra
from redraft_tasks.families.research.task import (
    ANSWER,
    SEARCH,
    VISIT,
    ResearchEpisode,
    ResearchResources,
    ResearchTask,
)
from redraft_tasks.family import RESEARCH, Track
from redraft_tasks.registry import family_named
from redraft_tasks.web.documents import Hit
from redraft_tasks.web.parts import PartAddress

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
SHORT_PAGE = 4000
"""Characters up to which a page is shown whole. An extract would save little, and may misquote."""
UNQUOTED_PENALTY = 200
"""However sure the model is, an answer without a quotation ranks below all that have one."""
_READ = "pages_read"
_STATED = re.compile(r"(?im)^\W{0,5}confidence\W{0,3}:[ *\"]{0,5}(\d.{0,12})")
"""The line of a plain reply that gives its confidence."""
_TEXT = {"type": "string"}
_EVIDENCE = {"evidence": _TEXT | {"description": PROMPTS("evidence")}, "url": _TEXT}
_VISIT = text_tool(
    VISIT.name, PROMPTS("visit_tool"), url=VISIT.arguments["url"], goal=_TEXT | {"default": ""}
)
_ANSWER = text_tool(
    ANSWER.name,
    PROMPTS("finish_tool"),
    "answer",
    evidences={
        "type": "array",
        "items": {"type": "object", "properties": _EVIDENCE},
        "default": [],
    },
    confidence=ANSWER.arguments["confidence"],
)


@dataclass(frozen=True)
class AskedQuestion(Question):
    """It has no reference answer, and its sources are checked."""


def asked_track(text: str) -> Track:
    require_research_extra()
    if not (text := text.strip()):
        raise UsageError("The question is empty. Put it in quotes: redraft ask 'QUESTION'.")
    if len(text) > LONGEST_QUESTION:
        raise UsageError(
            f"A question may have at most {LONGEST_QUESTION:,} characters. Shorten it."
        )
    name = "-".join(re.findall(r"\w+", text.lower())[:6])[:60] or "question"
    rows = [AskedQuestion(name, text, None)]
    return Track(QUESTIONS_SPEC.name, family_named(RESEARCH), rows=rows, spec=QUESTIONS_SPEC)


class AskedTask(ResearchTask):
    submit = _ANSWER

    def __init__(self, question: Question, resources: ResearchResources) -> None:
        super().__init__(question, resources)
        self.info.prompts = checksum([self.info.prompts, PROMPTS.checksum])
        if not resources.settings.prompt_file:
            is_corpus = resources.sources.is_corpus
            self.brief = PROMPTS("brief", question=question.text, is_corpus=is_corpus)
        # Rounds are short, so compaction is enough.
        self.tools = [_VISIT if t is VISIT else t for t in self.tools if t is not UPDATE_CONTEXT]

    def open(self, folder: Path, ask: Ask) -> "AskedEpisode":
        return AskedEpisode(self, folder, ask)


class AskedEpisode(ResearchEpisode):
    _reads = 0

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        before, result = self._reads, await super().call(tool, arguments)
        if self._reads > before:
            return f"{result}\n\n{PROMPTS('after_reading')}"
        if tool in (SEARCH.name, VISIT.name):
            return f"{result}\n\n{PROMPTS('before_reading', url=await self._unread_hit())}"
        return result

    async def candidate(self, arguments: dict[str, Any]) -> str:
        return await self._checked(await super().candidate(arguments))

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        if not last_words:
            return None
        stated = _STATED.search(last_words)
        confidence = read_confidence(stated[1]) if stated else None
        return await self._checked(str(Answer(last_words, confidence)))

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        usual = await super().feedback(round_number, candidate)
        answer = CheckedAnswer.read(candidate)
        return structs.replace(
            usual,
            text=PROMPTS("answered", recorded=usual.text, answer=answer),
            rank=(usual.rank or 0) - (0 if answer.is_quoted else UNQUOTED_PENALTY),
            metric="confidence" if answer.is_quoted else "unsupported confidence",
            value=answer.confidence,
            stop=usual.stop and answer.is_quoted,
        )

    async def _unread_hit(self) -> str | None:
        """The top result, of the latest searches, that the agent has not tried to visit."""
        store, own = self._browser.store, self._browser.own
        tried = set(own.asked("visits"))
        for query in reversed(own.asked("searches")):
            body = await store.get("searches", query)
            hits = msgspec.json.decode(body or b"[]", type=list[Hit] | str)  # Or why it failed.
            if isinstance(hits, list) and (urls := [h.url for h in hits if h.url not in tried]):
                return urls[0]
        return None

    async def _checked(self, candidate: str) -> str:
        # The store holds them, so nothing is fetched again.
        pages = {url: await self._browser.visit(url) for url in self._browser.own.asked(_READ)}
        return str(await asyncio.to_thread(checked, Answer.read(candidate), pages))

    async def _read(self, url: str, goal: str) -> str:
        shown = await super()._read(url, goal or self._question.text)
        for store in (self._browser.store, self._browser.own):
            store.note(_READ, str(PartAddress.of(url)._replace(start=0)))
        self._reads += 1
        return shown

    async def _extract(self, url: str, goal: str, text: str) -> tuple[str, int]:
        if len(text) <= SHORT_PAGE:
            return text, len(text)
        return await super()._extract(url, goal, text)
