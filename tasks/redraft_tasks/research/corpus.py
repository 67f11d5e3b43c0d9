"""A folder of documents, indexed with tantivy, in place of the web."""

import asyncio
import math
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import tantivy

from redraft_core.console import progress, say
from redraft_core.errors import UsageError
from redraft_core.files import (
    cache_folder,
    checksum,
    checksum_files,
    filling,
    read_text,
    well_formed,
)
from redraft_core.rows import json_rows
from redraft_core.sandbox.base import MIB
from redraft_tasks.research.documents import LONGEST_TEXT, RESULTS_PER_QUERY, Hit, Page, Unavailable
from redraft_tasks.research.extraction import Extractor

SUFFIXES = (".txt", ".md", ".markdown", ".html", ".htm", ".pdf", ".jsonl")
LARGEST_MIB = 512
SNIPPET_LENGTH = 300
PASSAGE_LENGTH, MOST_PLACES, MOST_WORDS = 2 * SNIPPET_LENGTH, 30, 12
_INDEX_VERSION = 1
# Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = rf"[{_UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]+"


def _analyzer() -> Any:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(_WORD))
    for step in (tantivy.Filter.remove_long(100), tantivy.Filter.lowercase()):
        builder = builder.filter(step)
    folded = builder.filter(tantivy.Filter.ascii_fold())
    return folded.filter(tantivy.Filter.stemmer("english")).build()


def _open_index(folder: Path) -> tantivy.Index:
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("url", stored=True, tokenizer_name="raw")
    for name in ("title", "text"):
        schema.add_text_field(name, stored=True, tokenizer_name="words")
    index = tantivy.Index(schema.build(), str(folder))
    index.register_tokenizer("words", _analyzer())
    return index


class Corpus:
    def __init__(self, index_folder: Path, digest: str) -> None:
        self.checksum = digest
        self._index = _open_index(index_folder)
        self._searcher = self._index.searcher()
        self._analyzer = _analyzer()
        self._turn = asyncio.Lock()

    @classmethod
    async def open(cls, folder: Path, extractor: Extractor, left_out: Path | None) -> Self:
        """The index is cached by content. `left_out` is the file of questions, with its answers."""
        files = _files(folder, left_out)
        names = [path.relative_to(folder).as_posix() for path in files]
        digest = checksum([_INDEX_VERSION, names, checksum_files(files)])
        cached = cache_folder() / "corpora" / digest
        if not cached.exists():
            cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filling(cached) as partial:
                await _build(partial, dict(zip(names, files, strict=True)), extractor)
        return cls(cached, digest)

    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        # Word by word, so that nothing in a query is taken for the index's own syntax.
        words, schema = dict.fromkeys(self._analyzer.analyze(query[:2000])), self._index.schema
        asked = tantivy.Query.boolean_query(
            [
                (tantivy.Occur.Should, tantivy.Query.term_query(schema, field, word))
                for word in words
                for field in ("title", "text")
            ]
        )
        found = await asyncio.to_thread(self._searcher.search, asked, RESULTS_PER_QUERY, False)
        # The rest holds the GIL, so searches take turns, and let the loop run now and then.
        async with self._turn:
            snippets = tantivy.SnippetGenerator.create(self._searcher, asked, schema, "text")
            snippets.set_max_num_chars(SNIPPET_LENGTH)
            hits, weights, read = [], self._weights(query[:2000]), 0
            for _, address in found.hits:
                document = self._searcher.doc(address)
                passage = _passage(text := document["text"][0], weights)
                snippet = snippets.snippet_from_doc(tantivy.Document(text=passage)).fragment()
                title, url = document["title"][0], document["url"][0]
                hits.append(Hit(title, url, snippet or text[:SNIPPET_LENGTH]))
                if (read := read + len(text)) > LONGEST_TEXT // 2:
                    read = 0
                    await asyncio.sleep(0)
            await asyncio.sleep(0)
        return hits

    async def fetch(self, url: str) -> Page:
        for spelling in (url.strip(), unquote(url.strip())):
            asked = tantivy.Query.term_query(self._index.schema, "url", spelling)
            for _, address in self._searcher.search(asked, 1).hits:
                return Page(spelling, self._searcher.doc(address)["text"][0])
        raise Unavailable("it is not in the corpus; use an address from a search result")

    def _weights(self, query: str) -> dict[str, float]:
        """The rarest words of a query, each cut to what its other forms begin with."""
        weights = {}
        for word in re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", query.lower()):
            for stem in self._analyzer.analyze(word):
                if count := self._searcher.doc_freq("text", stem):
                    start = os.path.commonprefix([word, stem])  # noqa: RUF071
                    for spelling in {start} if len(start) >= len(stem) - 1 > 2 else {word, stem}:
                        weights[spelling] = math.log1p(self._searcher.num_docs / count)
        return dict(sorted(weights.items(), key=lambda item: (-item[1], item[0]))[:MOST_WORDS])


def _passage(text: str, weights: Mapping[str, float]) -> str:
    """Where the words lie closest. To choose a snippet, tantivy would stem all of the text."""
    if len(text) <= PASSAGE_LENGTH:
        return text
    lowered, places = text.lower(), []
    for word in weights:
        at = -1
        for _ in range(MOST_PLACES):
            if (at := lowered.find(word, at + 1)) < 0:
                break
            if not (word.isascii() and lowered[at - 1 : at].isalnum()):
                places.append((at, word))
    # Each stretch is twice as long as the step to the next, so that close words share one.
    step = SNIPPET_LENGTH // 2
    stretches: dict[int, dict[str, float]] = {}
    for at, word in sorted(places):
        for number in (at // step - 1, at // step):
            stretches.setdefault(number, {})[word] = weights[word]
    best = max(stretches, key=lambda number: sum(stretches[number].values()), default=0)
    start = max(0, (best - 1) * step)
    passage = text[start : start + PASSAGE_LENGTH]
    return re.sub(r"^\w{1,30} ", "", passage) if start else passage  # Not half a word.


def _files(folder: Path, left_out: Path | None) -> list[Path]:
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # Links may lead round in a circle. A run's records hold the judge's words, and so answers.
        if (real := Path(parent).resolve()) in seen or "run.json" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    found = [path for path in found if not left_out or path.resolve() != left_out.resolve()]
    files = sorted(path for path in found if path.suffix.lower() in SUFFIXES and path.is_file())
    if not files:
        raise UsageError(f"The corpus {folder} is no folder with {', '.join(SUFFIXES)} files.")
    if others := sorted(set(found) - set(files)):
        say(f"Warning: {len(others)} files of other kinds are not searched, such as {others[0]}.")
    return files


async def _build(folder: Path, files: dict[str, Path], extractor: Extractor) -> None:
    writer = _open_index(folder).writer(num_threads=1)
    try:
        await _add_all(writer, files, extractor)
        writer.commit()
    finally:
        writer.wait_merging_threads()  # Or it would write on into a folder that is being removed.


async def _add_all(
    writer: tantivy.IndexWriter, files: dict[str, Path], extractor: Extractor
) -> None:
    urls = set()
    with progress("corpus files", len(files)) as advance:
        for name, path in files.items():
            async for url, title, text in _documents_in(name, path, extractor):
                if url in urls:
                    raise UsageError(f"{path}: two documents have the address {url}.")
                urls.add(url)
                # A long one goes in parts, each of which a visit can read whole.
                for part, start in enumerate(range(0, len(text), LONGEST_TEXT), 1):
                    address = url if part == 1 else f"{url}#part-{part}"
                    piece = text[start : start + LONGEST_TEXT]
                    writer.add_document(tantivy.Document(url=address, title=title, text=piece))
            advance()
    if not urls:
        raise UsageError("No file of the corpus holds any text.")


async def _documents_in(
    name: str, path: Path, extractor: Extractor
) -> AsyncIterator[tuple[str, str, str]]:
    """Each one's address, title and text."""
    if path.suffix.lower() == ".jsonl":
        for number, (place, row) in enumerate(json_rows(path, read_text(path, LARGEST_MIB)), 1):
            fields = {key.lower(): str(value) for key, value in row.items() if value}
            text = fields.get("text") or fields.get("content") or fields.get("contents")
            if text is None and not {"text", "content", "contents"} & set(map(str.lower, row)):
                raise UsageError(f"{path}, {place}: a document needs a `text`.")
            url = fields.get("url") or f"corpus://{name}/{number}"
            parts = url, fields.get("title") or _first_line(text or ""), text or ""
            url, title, text = map(well_formed, parts)
            yield url, title, text
        return
    if path.stat().st_size > LARGEST_MIB * MIB:
        raise UsageError(f"{path} is larger than the limit of {LARGEST_MIB} MiB.")
    try:
        text = await extractor.text(path, path.suffix.lower())
    except Unavailable as cause:
        say(f"Warning: {path} is not searched: {cause}.")
    else:
        yield f"corpus://{name}", _first_line(text), text


def _first_line(text: str) -> str:
    return text.lstrip()[:200].partition("\n")[0].strip("# ")
