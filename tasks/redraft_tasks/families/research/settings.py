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
    """Which defaults a research track gets. `auto` and `refine-equal` give the budgets and sampling
    of AREX-2's protocol. `default` gives Redraft's usual, much smaller budgets, and sets no
    sampling."""
    accept_at: Confidence = 95
    """Stop as soon as the agent gives an answer with this confidence, from 0 to 100."""
    plausible_at: Confidence = 90
    """From this confidence on, the review between rounds checks the answer. Below it, the review
    plans another line of inquiry."""
    review_tokens: PositiveInt | None = None
    """The most tokens in the review between two rounds."""
    search: Literal["serper", "searxng", "corpus"] | None = None
    """Where searches go. Default: `corpus` if you give one, then `serper` if `SERPER_API_KEY` is
    set, and otherwise `searxng`."""
    pages: Literal["jina", "direct", "corpus"] | None = None
    """How pages are fetched. Default: `corpus` if you give one, then `jina` if `JINA_API_KEY` is
    set, and otherwise `direct` HTTP."""
    searxng_url: Annotated[str | None, Trait.OPERATIONAL] = None
    """The address of a SearXNG server, to search the web with."""
    corpus: Path | None = None
    """A folder of documents to search and read, in place of the web."""
    replay: Path | None = None
    """An earlier run whose stored searches and pages take the place of the web."""
    allow_hosts: Annotated[tuple[str, ...], Commas] = ()
    """Private hosts whose pages the agent may read, each as `HOST` or `HOST:PORT`."""
    code_interpreter: bool | None = None
    """Give the agent a tool that runs Python in the sandbox. Default: on for `hle` only."""
    prompt_file: Path | None = None
    """A file whose text replaces the task's prompt. It must hold `{question}`."""
    judge_prompt_file: Annotated[Path | None, Trait.JUDGING] = None
    """A file whose text replaces the judge's prompt. It must hold `{answer}`, which is the
    reference, and `{response}`. It may hold `{question}`."""


class ResearchTrackSettings(TrackSettings, ResearchSettings, BaselineSetting):
    """All that a research track reads."""
