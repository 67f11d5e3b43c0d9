"""The research tracks: where their questions come from, which count, and how they are scored."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import checksum
from redraft_core.chat.roles import JUDGE
from redraft_tasks.families.research import report as figures
from redraft_tasks.families.research.questions import Question, read_questions
from redraft_tasks.families.research.scoring import QUESTIONS, GaiaScoring, Scoring, SetScoring
from redraft_tasks.family import RESEARCH, Fetched, PublishedScore, Track, TrackSpec
from redraft_tasks.registry import family_named
from redraft_tasks.reports import FamilyReport, RunView, describe_size
from redraft_tasks.selection import TrackSettings
from redraft_tasks.web.parsers import LIBRARIES

_AS_PUBLISHED = "with an unnamed judge, and the live web of its day"


@dataclass(frozen=True, kw_only=True)
class QuestionSet(TrackSpec):
    """Questions from the file in --data-path."""

    family = RESEARCH
    scoring: type[Scoring] = Scoring
    metrics: Callable[[RunView], figures.Metrics] = figures.accuracy
    """Names the figures in reports. The default suits only a `scoring` of right or wrong."""
    needs_judge: bool = False
    prompt: str | None = None
    """Replaces the family's brief. It must hold {question}."""
    is_private: bool = False
    """Its text may not be published."""

    def load(self, data: Path, settings: TrackSettings, runs: Path | None) -> Track:
        if not (self.fetched or settings.data_path):
            raise UsageError("Name the file of questions with --data-path.")
        questions, revision = self.questions(data)
        by_id = {question.id: question for question in questions}
        chosen = [by_id[each] for each in settings.choose(self.name, list(by_id))]
        return Track(self.name, family_named(RESEARCH), rows=chosen, revision=revision, spec=self)

    def questions(self, data: Path) -> tuple[list[Question], str | None]:
        """The questions in a file or a download's folder, and the download's revision."""
        require_research_extra()
        if data.is_file() or not self.fetched:
            return self.read(data), None
        from redraft_tasks.families.research.download import downloaded

        file, revision = downloaded(self.name, data)
        return self.read(file), revision

    def read(self, file: Path) -> list[Question]:
        return read_questions(file)

    def benchmark_items(self, data: Path) -> Iterator[tuple[str, str, str]]:
        for question in self.questions(data)[0]:
            yield question.id, f"question-{checksum(question.text)}", question.text

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        if run.scores(run.budget):
            figures.add_metrics(run, report, self.metrics(run))
        if not self.is_benchmark:  # A benchmark's answers stay out of reports.
            figures.add_answers(run, report)


@dataclass(frozen=True, kw_only=True)
class Benchmark(QuestionSet):
    """A published file. Questions with an attachment do not count."""

    size: int
    file: str
    repository: str | None = None
    """On Hugging Face. Without one, `file` is a whole address."""
    may_be_encrypted: bool = False
    ids_file: Path | None = None
    """Lists the ids of the questions that count, if not all do."""
    fetched: Fetched = "by default"
    is_benchmark: bool = True
    needs_judge: bool = True
    is_private: bool = True

    def read(self, file: Path) -> list[Question]:
        questions, ids = read_questions(file, self.may_be_encrypted), set(self.benchmark_ids())
        questions = [question for question in questions if question.id in ids] or questions
        questions = [question for question in questions if not question.has_attachment]
        if not questions:
            raise UsageError(f"{file} holds no question without an attachment.")
        if lacking := [question.id for question in questions if question.gold is None]:
            raise UsageError(
                f"{file}: question {lacking[0]} has no answer, which {self.name} needs."
            )
        return questions

    def benchmark_ids(self) -> Sequence[str]:
        lines = self.ids_file.read_text().splitlines() if self.ids_file else []
        return [line for line in lines if not line.startswith("#")]

    def download_plan(
        self, settings: TrackSettings, source: str | None, revision: str | None
    ) -> dict[str, Any]:
        revision = revision or "main"
        shown = source and source.partition("?")[0]  # A signed address has its key there.
        return {"source": shown or self._url(revision), "revision": revision}

    def download(self, plan: Mapping[str, Any], source: str | None, force: bool) -> dict[str, Any]:
        from redraft_tasks.families.research.download import download

        require_research_extra()
        if source and re.match(r"\w+://[^/]*@", source):
            raise UsageError(
                "--source must hold no login. For a hub, set HF_ENDPOINT and HF_TOKEN."
            )
        revision, target = plan["revision"], plan["path"] / self.file.rpartition("/")[2]
        url, repository = (source, None) if source else (self._url(revision), self.repository)
        stored = download(self.name, url, target, repository, revision, force, self.read)
        if (count := stored.questions) != self.size:
            has = counted(count, "question")
            notify(f"Warning: {self.name} has {has}, and should have {self.size}.")
        return {"checksum": stored.sha256, "questions": count}

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        super().amend_report(run, report)
        if len(run.by_task) != self.size:
            questions = counted(len(run.by_task), "question")
            report.warnings.insert(0, f"{questions}, where the benchmark has {self.size}")

    def describe(self, run: RunView) -> list[str]:
        settings, judge = run.settings, self.needs_judge and run.settings.roles.get(JUDGE)
        return [
            *describe_size(run, self.size),
            f"judged by {judge.model}" if judge else "exact match",
            "a replayed web" if settings.replay else f"search by {settings.search}",
        ]

    def _url(self, revision: str) -> str:
        if self.repository is None:
            return self.file
        hub = os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co"
        return f"{hub}/datasets/{self.repository}/resolve/{quote(revision, safe='')}/{self.file}"


def require_research_extra() -> None:
    require_extra("research", "The research tracks", "tantivy", *LIBRARIES)


QUESTIONS_SPEC = QuestionSet(
    QUESTIONS, "Your own questions, from the CSV or JSONL file in --data-path."
)
BROWSECOMP_SPEC = Benchmark(
    "browsecomp",
    "Facts that are hard to find on the web, by judged accuracy.",
    size=1266,
    file="https://openaipublic.blob.core.windows.net/simple-evals/browse_comp_test_set.csv",
    may_be_encrypted=True,
    published=PublishedScore(84.0, f"accuracy, {_AS_PUBLISHED}", 3),
)
HLE_SPEC = Benchmark(
    "hle",
    "The text-only part of Humanity's Last Exam, by judged accuracy.",
    size=2158,
    repository="cais/hle",
    file="data/test-00000-of-00001.parquet",
    defaults={"code_interpreter": True},
    metrics=figures.hle_metrics,
    published=PublishedScore(52.6, f"accuracy on the text-only questions, {_AS_PUBLISHED}", 4),
)
GAIA_SPEC = Benchmark(
    "gaia",
    "103 text-only questions of GAIA's validation set, by exact match.",
    size=103,
    repository="gaia-benchmark/GAIA",
    file="2023/validation/metadata.parquet",
    ids_file=Path(__file__).with_name("gaia_ids.txt"),
    scoring=GaiaScoring,
    metrics=figures.gaia_metrics,
    published=PublishedScore(92.2, f"accuracy on 103 text-only questions, {_AS_PUBLISHED}", 5),
    needs_judge=False,
)
DEEPSEARCHQA_SPEC = Benchmark(
    "deepsearchqa",
    "Questions whose answer is often a set, by judged F1.",
    size=900,
    repository="google/deepsearchqa",
    file="DSQA-full.csv",
    scoring=SetScoring,
    metrics=figures.set_metrics,
    published=PublishedScore(93.8, f"F1, {_AS_PUBLISHED}", 6),
    is_private=False,
)
