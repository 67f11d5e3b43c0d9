"""The four benchmarks: where each comes from, and which of its rows count."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import FORMAT, read_json
from redraft_tasks.families.research.questions import Question, read_questions
from redraft_tasks.web.parsers import LIBRARIES

BROWSECOMP, HLE, GAIA, DEEPSEARCHQA = "browsecomp", "hle", "gaia", "deepsearchqa"
QUESTIONS = "questions"
RECEIPT = "source.json"


@dataclass(frozen=True)
class Benchmark:
    about: str
    size: int
    repository: str | None
    """On Hugging Face. Without one, `file` is a whole address."""
    file: str
    is_private: bool = True

    def url(self, revision: str) -> str:
        if self.repository is None:
            return self.file
        hub = os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co"
        return f"{hub}/datasets/{self.repository}/resolve/{quote(revision, safe='')}/{self.file}"


BENCHMARKS = {
    BROWSECOMP: Benchmark(
        "Facts that are hard to find on the web, by judged accuracy.",
        1266,
        None,
        "https://openaipublic.blob.core.windows.net/simple-evals/browse_comp_test_set.csv",
    ),
    HLE: Benchmark(
        "The text-only part of Humanity's Last Exam, by judged accuracy.",
        2158,
        "cais/hle",
        "data/test-00000-of-00001.parquet",
    ),
    GAIA: Benchmark(
        "103 text-only questions of GAIA's validation set, by exact match.",
        103,
        "gaia-benchmark/GAIA",
        "2023/validation/metadata.parquet",
    ),
    DEEPSEARCHQA: Benchmark(
        "Questions whose answer is often a set, by judged F1.",
        900,
        "google/deepsearchqa",
        "DSQA-full.csv",
        is_private=False,
    ),
}


class DownloadSource(Struct, kw_only=True):
    format: int = FORMAT
    file: str
    source: str
    revision: str
    commit: str | None
    sha256: str
    questions: int


def require_research_extra() -> None:
    require_extra("research", "The research tracks", "tantivy", *LIBRARIES)


def load(name: str, path: Path) -> tuple[list[Question], str | None]:
    """The questions in a file or a download's folder, and the revision of the download."""
    require_research_extra()
    if path.is_file() or name == QUESTIONS:
        return counted_rows(name, path), None
    if not (path / RECEIPT).is_file():
        raise UsageError(
            f"{path} is neither a file nor a download. Run `redraft download {name}`, "
            "or name a prepared file with --data-path."
        )
    receipt = read_json(path / RECEIPT, DownloadSource)
    if not is_intact(path, receipt):
        raise UsageError(f"{path / receipt.file} has changed. Run `redraft download {name}` again.")
    return counted_rows(name, path / receipt.file), receipt.commit or receipt.sha256[:16]


def gaia_ids() -> set[str]:
    lines = Path(__file__).with_name("gaia_ids.txt").read_text().splitlines()
    return {line for line in lines if not line.startswith("#")}


def counted_rows(name: str, path: Path) -> list[Question]:
    questions = read_questions(path, may_be_encrypted=name == BROWSECOMP)
    if name == QUESTIONS:
        return questions
    if name == GAIA:
        ids = gaia_ids()
        questions = [question for question in questions if question.id in ids] or questions
    questions = [question for question in questions if not question.has_attachment]
    if not questions:
        raise UsageError(f"{path} holds no question without an attachment.")
    if lacking := [question.id for question in questions if question.gold is None]:
        raise UsageError(f"{path}: question {lacking[0]} has no answer, which {name} needs.")
    return questions


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(folder: Path, receipt: DownloadSource) -> bool:
    return (folder / receipt.file).is_file() and sha256_of(folder / receipt.file) == receipt.sha256
