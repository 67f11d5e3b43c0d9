"""The settings of research tasks."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from redraft_core.loop.settings import BaselineSetting
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.traits import Trait
from redraft_tasks.selection import TrackSettings

Confidence = Annotated[float, Field(ge=0, le=100)]


class ResearchSettings(Settings):
    profile: Literal["auto", "refine-equal", "default"] = "auto"
    """A research track's defaults: `refine-equal`, unless this is `default`."""
    accept_at: Confidence = 95
    """The confidence at which an answer ends the case."""
    plausible_at: Confidence = 90
    """The confidence from which a review audits the answer, instead of looking elsewhere."""
    review_tokens: PositiveInt | None = None
    """Longest review."""
    search: Literal["serper", "searxng", "corpus"] | None = None
    """Default: the corpus if there is one, then Serper if it has a key, then SearXNG."""
    pages: Literal["jina", "direct", "corpus"] | None = None
    """Default: the corpus if there is one, then Jina if it has a key, then direct HTTP."""
    searxng_url: Annotated[str | None, Trait.OPERATIONAL] = None
    """The address of a SearXNG server."""
    corpus: Path | None = None
    """A folder of documents to search and read, in place of the web."""
    replay: Path | None = None
    """An earlier run, whose stored results stand in for the web."""
    allow_hosts: Annotated[tuple[str, ...], Commas] = ()
    """Private hosts that `visit` may reach, as HOST or HOST:PORT."""
    code_interpreter: bool | None = None
    """Offer a sandboxed Python tool. Default: for HLE alone."""
    prompt_file: Path | None = None
    """Replaces the task's prompt. It must hold {question}."""
    judge_prompt_file: Annotated[Path | None, Trait.JUDGING] = None
    """Replaces the judge's prompt. It must hold {answer} and {response}, and may use {question}."""


class ResearchTrackSettings(TrackSettings, ResearchSettings, BaselineSetting):
    """All that a research track reads."""
