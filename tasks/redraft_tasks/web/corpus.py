"""A folder of documents, indexed with tantivy, in place of the web."""

import asyncio
import json
import math
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import tantivy

from redraft_core.base.console import counted, notify, progress
from redraft_core.base.errors import UsageError
from redraft_core.base.files import cache_folder, checksum, checksum_files, filling, write_json
from redraft_tasks.web.corpus_files import documents_in, list_files
from redraft_tasks.web.documents import RESULTS_PER_QUERY, Hit, Page, Unavailable
from redraft_tasks.web.extraction import Extractor
from redraft_tasks.web.parts import PART_LENGTH, PartAddress, part_of

SNIPPET_LENGTH = 300
PASSAGE_LENGTH, MOST_PLACES, MOST_WORDS = 2 * SNIPPET_LENGTH, 30, 12
_INDEX_VERSION = 2
_UNREAD = "unread.json"
_SEARCHED = "title", "text"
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
    for name in _SEARCHED:
        schema.add_text_field(name, stored=True, tokenizer_name="words")
    index = tantivy.Index(schema.build(), str(folder))
    index.register_tokenizer("words", _analyzer())
    return index


class Corpus:
    def __init__(self, index_folder: Path, digest: str, unsearched: Sequence[str]) -> None:
        self.checksum = digest
        self.unsearched = unsearched
        self._index = _open_index(index_folder)
        self._searcher = self._index.searcher()
        self._analyzer = _analyzer()
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, folder: Path, extractor: Extractor, left_out: Path | None) -> Self:
        """The index is cached by content. `left_out` is the file of questions, with its answers."""
        files, others = list_files(folder, left_out)
        # Runs store this checksum, so a new version of the index must not change it.
        digest = checksum([1, list(files), checksum_files(files.values())])
        cached = cache_folder() / "corpora" / f"{digest}-{_INDEX_VERSION}"
        try:
            if cached.exists():
                json.loads((cached / _UNREAD).read_bytes())
                _open_index(cached)
        except (OSError, ValueError):  # The cached index is damaged, so it is built again.
            shutil.rmtree(cached, ignore_errors=True)
        if not cached.exists():
            cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filling(cached) as partial:
                await _build(partial, files, extractor)
        unread = json.loads((cached / _UNREAD).read_bytes())
        for name, cause in unread.items():
            notify(f"Warning: {folder / name} is not searched: {cause}.")
        if others:
            count = counted(len(others), "file")
            notify(f"Warning: the search leaves out {count} of other kinds, such as {others[0]}.")
        return cls(cached, digest, [*unread, *others])

    async def search(self, query: str, is_scholarly: bool) -> list[Hit]:
        # Word by word, so that nothing in a query is taken for the index's own syntax.
        words, schema = dict.fromkeys(self._analyzer.analyze(query[:2000])), self._index.schema
        terms = (tantivy.Query.term_query(schema, f, word) for word in words for f in _SEARCHED)
        parsed = tantivy.Query.boolean_query([(tantivy.Occur.Should, term) for term in terms])
        found = await asyncio.to_thread(self._searcher.search, parsed, RESULTS_PER_QUERY, False)
        # Making snippets holds the GIL, so searches take turns and yield to the event loop.
        async with self._lock:
            snippets = tantivy.SnippetGenerator.create(self._searcher, parsed, schema, "text")
            snippets.set_max_num_chars(SNIPPET_LENGTH)
            hits, weights, read = [], self._weights(query[:2000]), 0
            for _, address in found.hits:
                document = self._searcher.doc(address)
                passage = _passage(text := document["text"][0], weights)
                snippet = snippets.snippet_from_doc(tantivy.Document(text=passage)).fragment()
                title, url = document["title"][0], document["url"][0]
                hits.append(Hit(title, url, snippet or text[:SNIPPET_LENGTH]))
                if (read := read + len(text)) > PART_LENGTH // 2:
                    read = 0
                    await asyncio.sleep(0)
            await asyncio.sleep(0)
        return hits

    async def fetch(self, url: str) -> Page:
        url = url.strip()
        without_anchor = re.sub(r"#(?!part-)[^#]*$", "", url)
        for spelling in (url, unquote(url), without_anchor, unquote(without_anchor)):
            if found := self._addresses(spelling):
                place = PartAddress.of(spelling)
                has_more = bool(self._addresses(str(place._replace(part=place.part + 1))))
                return Page(spelling, self._searcher.doc(found[0])["text"][0], has_more)
        raise Unavailable("it is not in the corpus; use an address from a search result")

    def _addresses(self, url: str) -> list[tantivy.DocAddress]:
        parsed = tantivy.Query.term_query(self._index.schema, "url", url)
        return [address for _, address in self._searcher.search(parsed, 1).hits]

    def _weights(self, query: str) -> dict[str, float]:
        """The rarest words of a query, cut to the prefix that their inflections share, with IDF."""
        weights = {}
        for word in re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", query.lower()):
            for stem in self._analyzer.analyze(word):
                if count := self._searcher.doc_freq("text", stem):
                    start = os.path.commonprefix([word, stem])  # noqa: RUF071
                    for spelling in {start} if len(start) >= len(stem) - 1 > 2 else {word, stem}:
                        weights[spelling] = math.log1p(self._searcher.num_docs / count)
        return dict(sorted(weights.items(), key=lambda item: (-item[1], item[0]))[:MOST_WORDS])


def _passage(text: str, weights: Mapping[str, float]) -> str:
    """The passage densest in the words. Left to itself, tantivy would stem the whole text."""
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
    # Windows overlap by half, so that words that are close together share one.
    step = SNIPPET_LENGTH // 2
    windows: dict[int, dict[str, float]] = {}
    for at, word in sorted(places):
        for number in (at // step - 1, at // step):
            windows.setdefault(number, {})[word] = weights[word]
    best = max(windows, key=lambda number: sum(windows[number].values()), default=0)
    start = max(0, (best - 1) * step)
    passage = text[start : start + PASSAGE_LENGTH]
    return re.sub(r"^\w{1,30} ", "", passage) if start else passage  # Not half a word.


async def _build(folder: Path, files: dict[str, Path], extractor: Extractor) -> None:
    """Also lists the files that could not be read, each with the cause."""
    writer, urls, unread = _open_index(folder).writer(num_threads=1), set(), {}
    try:
        with progress("corpus files", len(files)) as advance:
            for name, path in files.items():
                try:
                    async for url, title, text in documents_in(name, path, extractor):
                        if url in urls:
                            raise UsageError(
                                f"{path}: two documents have the address {url}. Give each its own "
                                "`url`."
                            )
                        urls.add(url)
                        _add(writer, url, title, text)
                except Unavailable as cause:
                    unread[name] = str(cause)
                advance()
        if not urls:
            raise UsageError(
                "No file of the corpus holds any text. Give --corpus a folder of documents that "
                "are not just pictures."
            )
        write_json(folder / _UNREAD, unread)
        writer.commit()
    finally:
        writer.wait_merging_threads()  # Or it would keep writing to a folder that is being removed.


def _add(writer: tantivy.IndexWriter, url: str, title: str, text: str) -> None:
    for part in range(1, math.ceil(len(text) / PART_LENGTH) + 1):
        address, piece = str(PartAddress(url, part)), part_of(url, text, part).text
        writer.add_document(tantivy.Document(url=address, title=title, text=piece))
