"""Search and pages, against servers on loopback. No test connects to any other address."""

import asyncio
import errno
import json
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import AsyncMock
from urllib.parse import parse_qs, unquote, urlsplit

import aiohttp
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.base.errors import Failure, UsageError
from redraft_tasks.families.problems import frontier
from redraft_tasks.families.research.browsing import leaks, page_memory
from redraft_tasks.families.research.browsing.leaks import LeakGuard
from redraft_tasks.families.research.sets import GAIA_SPEC
from redraft_tasks.families.research.sources import chosen_sources
from redraft_tasks.settings import RunSettings
from redraft_tasks.web import pages
from redraft_tasks.web.addresses import Forbidden, PublicResolver, checked_url
from redraft_tasks.web.corpus import Corpus
from redraft_tasks.web.documents import Unavailable
from redraft_tasks.web.extraction import Extractor
from research import GOLD, QUESTION, finishing, pdf, research, seen
from support import MockEndpoint, calling, completion, write_files

DONE = finishing(GOLD, 99)
SEARCH = calling(("search", {"query": '["ferry"]'}))
NOW = {"Retry-After": "0"}
HTML = {"Content-Type": "text/html"}
KEY = "serper-0123456789"


@pytest.fixture
def browse(endpoint, web, monkeypatch):
    """A run in which `web` is Serper, and the one private host that may be visited."""
    monkeypatch.setenv("SERPER_API_KEY", KEY)
    monkeypatch.setenv("SERPER_API_URL", f"{web.address}/search")
    usual = {"corpus": None, "allow_hosts": web.address.removeprefix("http://")}
    return lambda *replies, **flags: research(endpoint, *replies, **usual | flags)


def visiting(*urls):
    return calling(("visit", {"url": list(urls), "goal": "the yard"}))


def organic(*snippets):
    hits = [{"link": f"https://site.example/{n}", "snippet": s} for n, s in enumerate(snippets)]
    return 200, {"organic": [*hits, {"title": "no link"}]}


async def test_serper_is_retried_stored_and_replayed(browse, endpoint, web):
    web.play(
        (429, "slow down", NOW),
        organic("A yard."),
        (200, {"organic": [{"link": "x", "year": 1962}]}),
    )
    scholar = calling(("google_scholar", {"query": "ferry"}))
    await browse(SEARCH, scholar, DONE)
    live = seen(endpoint)
    assert ("A yard." in live[3], "[year: 1962]" in live[5]) == (True, True)
    assert (web.paths, web.headers[0]["X-API-KEY"]) == (["/search", "/search", "/scholar"], KEY)
    other = calling(("search", {"query": "new"}))
    result = await browse(SEARCH, scholar, other, DONE, replay="run", run="again")
    assert (seen(endpoint)[:6], len(web.paths)) == (live, 3)
    assert (result.tallies["replay_misses"], "not in the recording" in seen(endpoint)[7]) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"message": "Not enough credits"}),
        (403, {"message": f"Bad key {KEY}"}),
        (200, {"error": "Invalid API key"}),
    ],
)
async def test_no_credit_or_a_bad_key_stops_the_run_resumably(browse, endpoint, web, refusal):
    web.play(refusal, organic("A yard."))
    with pytest.raises(UsageError, match="Check SERPER_API_KEY") as stop:
        await browse(SEARCH)
    assert KEY not in str(stop.value)
    assert (await browse(DONE)).score == 100
    assert "A yard." in seen(endpoint)[-1]


async def test_a_search_outage_fails_the_case_and_a_bad_query_does_not(browse, endpoint, web):
    web.play((500, "down", NOW), (200, "<html>"), (400, {"message": "Query too long"}))
    assert (await browse(SEARCH)).failed == 1
    result = await browse(DONE)
    assert (result.failed, result.warnings) == (0, ["failed searches: 1 of 1; check the service"])
    assert "refused this query" in seen(endpoint)[-1]


async def test_searxng(browse, endpoint, web):
    found = 200, {"results": [{"url": "https://site.example", "content": "A yard."}]}
    silent = 200, {"results": [], "unresponsive_engines": [["bing", "timeout"]]}
    replies = [(403, "Forbidden"), *[silent] * 4, silent, found, found]
    web.get = lambda path: replies.pop(0)
    with pytest.raises(UsageError, match=r"search\.formats"):
        await browse(SEARCH, searxng_url=web.address)
    assert (await browse(searxng_url=web.address)).failed == 1
    await browse(calling(("search", {"query": "yard"})), DONE, searxng_url=web.address)
    assert "None. Try other words." in seen(endpoint)[3]
    assert ("A yard." in seen(endpoint)[-1], web.gets[0][0]) == (
        True,
        "/search?q=ferry&format=json",
    )


async def test_pages_of_each_kind_and_each_way_to_fail(browse, endpoint, web):
    latin = {"Content-Type": "text/html; charset=latin-1"}
    with MockEndpoint() as inner:
        site = {
            "/page": (200, "<script>hide()</script><p>The café yard.</p>".encode("latin-1"), latin),
            "/moved": (302, "", {"Location": "/paper"}),
            "/paper": (200, pdf("Built in 1962."), {"Content-Type": "application/octet-stream"}),
            "/gone": (404, "Not found"),
            "/loop": (302, "", {"Location": "/loop"}),
            "/inward": (302, "", {"Location": inner.address}),
            "/file": (302, "", {"Location": "file:///etc/passwd"}),
            "/wall": (200, "<p>Please verify you are human.</p>", HTML),
            "/image": (200, b"\x89PNG\0\0", {"Content-Type": "image/png"}),
            "/broken": (200, b"%PDF-1.4 nonsense"),
            "/huge": (200, "x", {"Content-Length": str(10**9)}),
            "/dropped": None,
        }
        web.get = site.get
        urls = [web.address + path for path in site if path != "/paper"]
        extracts = [completion("Noted.")] * 2
        result = await browse(
            visiting(*urls[:2]), *extracts, visiting(*urls[2:], inner.address), DONE
        )
        assert inner.gets == []
    read = json.dumps(endpoint.bodies[2:4], ensure_ascii=False)
    assert ("The café yard." in read, "Built in 1962." in read, "hide()" in read) == (1, 1, 0)
    reasons = [line.partition("gave nothing: ")[2] for line in seen(endpoint)[-1].split("\n\n")]
    told = "404", "too often", "private", "only http", "captcha", "neither", "no text", "larger"
    assert [word in reason for word, reason in zip(told, reasons, strict=False)] == [True] * 8
    assert ("private" in reasons[-1], result.failed) == (True, 0)
    assert "failed visits: 10 of 12" in result.warnings[0]


async def test_a_page_that_overflows_the_summariser_is_cut(browse, endpoint, web):
    web.get = lambda path: (200, "word " * 9000, {"Content-Type": "text/plain"})
    full = 400, "maximum context length"
    await browse(visiting(web.address), full, full, completion("Noted."), DONE)
    assert len(seen(endpoint, 4)[0]) < 0.6 * len(seen(endpoint, 2)[0])


async def test_each_word_of_a_page_reaches_a_small_summariser_once(
    browse, endpoint, web, monkeypatch
):
    words, read = [f"w{n:09}" for n in range(40_000)], []
    web.get = lambda path: (200, " ".join(words), {"Content-Type": "text/plain"})

    def respond(body):
        said = body["messages"][-1]["content"]
        if "<page>" in said:
            if len(said) > 200_000:
                return 400, "maximum context length"
            read.extend(re.search(r"<page>(.*)</page>", said, re.S)[1].split())
            return completion("Noted.")
        if onward := re.search(r"To read on, visit (.*)]", said):
            return visiting(onward[1])
        return DONE if "Noted." in said else visiting(web.address)

    monkeypatch.setattr(endpoint, "play", lambda *replies: None)
    endpoint.respond = respond
    result = await browse()
    assert (read == words, result.score, len(web.gets)) == (True, 100, 2)


async def test_a_page_that_is_shown_raw_can_be_read_on(browse, endpoint, web):
    web.get = lambda path: (200, "filler " * 2000 + "The end.", {"Content-Type": "text/plain"})
    onward, empty = f"{web.address}#part-1-from-11998", completion("")
    beyond = visiting(f"{web.address}#part-2")
    await browse(visiting(web.address), empty, visiting(onward), empty, beyond, DONE)
    first, second, third = seen(endpoint)[3::2]
    assert (first.endswith(f"visit {onward}]"), second.endswith("The end.")) == (True, True)
    assert "it has no such part" in third


async def test_searxng_gets_plain_words(browse, endpoint, web):
    web.get = lambda path: (302, "") if "%21" in path or "!" in path else (200, {"results": []})
    queries = ["dam finished !!", "!!g dam", "!wp :de towns <500", "!!"]
    result = await browse(calling(("search", {"query": queries})), DONE, searxng_url=web.address)
    sent = {parse_qs(urlsplit(path).query)["q"][0] for path, _ in web.gets}
    assert (sent, result.score) == ({"dam finished", "g dam", "wp : de towns < 500"}, 100)


async def test_jina_reads_the_address_that_was_asked_for_in_parts(
    browse, endpoint, web, monkeypatch
):
    monkeypatch.setenv("JINA_API_URL", web.address)
    url = "https://dam.example/a%2Fb/find?q=R%26D&rate=5%25&lang=C%2B%2B"
    web.get = lambda path: (200, "Markdown Content:\n" + "word " * 80_000 + "The end.")
    noted = completion("Noted.")
    await browse(visiting(url), noted, visiting(f"{url}#part-2"), noted, DONE)
    assert [unquote(path[1:]) for path, _ in web.gets] == [url, url]
    assert seen(endpoint)[3].endswith(f"visit {url}#part-2]")
    assert ("The end." in seen(endpoint, 4)[0], seen(endpoint)[5].endswith("Noted.")) == (1, 1)


async def test_a_redirect_is_seen_and_a_withheld_result_is_not(browse, endpoint, web):
    web.play(organic("A yard.", QUESTION))
    web.get = {"/old": (302, "", {"Location": "/new"}), "/new": (200, "Here."), "/x": (404, "")}.get
    seen_urls = ["http://www.site.example/0/#top", f"{web.address}/old", f"{web.address}/new"]
    unseen = ["https://site.example/1", f"{web.address}/x"]
    done = finishing(GOLD, 99, evidences=[{"url": url} for url in seen_urls + unseen])
    result = await browse(SEARCH, visiting(seen_urls[1], unseen[1]), completion("Noted."), done)
    assert [
        each["url"] for each in result.own.figures["answers"][0]["evidences"] if "unseen" in each
    ] == unseen


async def test_long_pages_take_turns_and_are_each_fetched_once(browse, endpoint, web, monkeypatch):
    monkeypatch.setattr(page_memory, "MOST_CHARACTERS", 100_000)
    web.get = lambda path: (200, f"{path} " * 30_000, {"Content-Type": "text/plain"})
    urls = [f"{web.address}/{n}" for n in range(3)]
    result = await browse(visiting(*urls), *[completion("Noted.")] * 3, DONE)
    counts = [sum(seen(endpoint, at)[0].count(f"/{n}") for at in (2, 3, 4)) for n in range(3)]
    assert (counts, len(web.gets), result.tallies["visits"]) == ([30_000] * 3, 3, 3)


async def test_the_memory_limit_for_pages_is_never_passed(monkeypatch):
    monkeypatch.setattr(page_memory, "MOST_CHARACTERS", 10)
    shared, held = page_memory.PageMemoryLimit(), []

    async def read(size):
        async with shared.take(size):
            held.append(size)
            assert sum(held) <= 10 or held == [size]
            await asyncio.sleep(0)
            held.remove(size)

    await asyncio.gather(*map(read, [4, 4, 4, 99, 1, 10]))
    assert shared.has(10)


async def test_a_lack_of_file_descriptors_is_not_the_pages_fault(browse, web, monkeypatch):
    error = aiohttp.ClientOSError(errno.EMFILE, "Too many open files")
    monkeypatch.setattr(pages.Direct, "_get", AsyncMock(side_effect=error))
    assert (await browse(visiting(web.address))).failed == 1


async def test_a_parser_that_dies_costs_one_page_and_a_broken_one_fails_the_case(monkeypatch):
    extractor, page = Extractor(), b"<html><p>A yard.</p></html>"
    Path("a.html").write_bytes(page)
    assert await extractor.file(Path("a.html")) == "A yard."
    (worker,) = (p for p in psutil.Process().children() if "web.parsers" in str(p.cmdline()))
    worker.suspend()
    job = asyncio.create_task(extractor.page(page, "", "http://a.example", None, 1))
    await asyncio.sleep(0)
    worker.kill()
    with pytest.raises(Unavailable, match="could not be parsed"):
        await job
    write_files(Path(), {"w3lib.py": "import lost"})
    monkeypatch.setenv("PYTHONPATH", ".", prepend=":")
    with pytest.raises(Failure, match="No module named 'lost'"):
        await extractor.page(page, "", "http://a.example", None, 1)


def test_a_script_without_a_main_guard_can_parse_pages():
    Path("mine.py").write_text(
        "import asyncio\nfrom redraft_tasks.web.extraction import Extractor\n"
        "async def main():\n"
        "    extractor = Extractor()\n"
        "    print((await extractor.page(b'<p>A yard.</p>', 'html', '', None, 1)).text)\n"
        "    await extractor.close()\n"
        "asyncio.run(main())"
    )
    assert subprocess.check_output([sys.executable, "mine.py"]) == b"A yard.\n"


def test_a_download_shows_no_key_and_is_bounded(web):
    plan = {"path": Path("data"), "revision": "main"}
    for status, headers in (404, {}), (500, {}), (200, {"Content-Length": str(10**12)}):
        web.get = lambda path, reply=(status, "a" * 2**21, headers): reply
        with pytest.raises((UsageError, Failure), match=r"/set\b[^?]*(exist|500|larger)"):
            GAIA_SPEC.download(plan, f"{web.address}/set?key=hunter2", False)
    with_login = web.address.replace("//", "//me:hunter2@")
    with pytest.raises(UsageError, match="must hold no login"):
        GAIA_SPEC.download(plan, with_login, False)
    with pytest.raises(UsageError, match="must hold no login"):
        frontier.download(Path("problems"), with_login)


@pytest.mark.parametrize(
    ("jina", "outcome"),
    [
        ([(429, "wait", NOW), (200, "Title: T\n\nMarkdown Content:\nBy Jina.")], "By Jina."),
        ([(200, "Warning: Target URL returned error 403\n\nMarkdown Content:\nNo.")], "Directly."),
        ([(200, "Title: T\n\nMarkdown Content:\n")], "Directly."),
        *[([(status, "no")], "Directly.") for status in (413, 422, 451)],
        ([(503, "down", NOW)] * 2, "Directly."),
        ([(429, "wait", NOW)] * 2, "failed"),
        *[([(status, {"code": 40203})], "stopped") for status in (401, 402)],
        ([(403, "Invalid API key")], "stopped"),
    ],
)
async def test_jina(browse, endpoint, web, monkeypatch, jina, outcome):
    monkeypatch.setenv("JINA_API_URL", f"{web.address}/jina")
    monkeypatch.setenv("JINA_API_KEY", "jina-key")
    queue = list(jina)
    web.get = lambda path: queue.pop(0) if "jina" in path else (200, "Directly.")
    monkeypatch.setenv("HTTP_PROXY", web.address)  # So the direct try ends there too.
    monkeypatch.setattr(PublicResolver, "resolve", AsyncMock())
    run = browse(visiting("http://site.example/a?b=c%20d"), completion("Noted."), DONE)
    if outcome == "stopped":
        with pytest.raises(UsageError, match="Check JINA_API_KEY"):
            await run
    elif (await run).failed:
        assert outcome == "failed"
    else:
        assert outcome in seen(endpoint, 2)[0]
    assert web.gets[0][0] == "/jina/http://site.example/a?b=c%2520d"
    assert all(("Authorization" in headers) == ("jina" in path) for path, headers in web.gets)


async def test_leaks_are_withheld_and_counted_but_the_answer_is_no_leak(browse, endpoint, web):
    Path("q.jsonl").write_text(
        json.dumps({"question": QUESTION, "answer": GOLD, "canary": "c4n4ry"})
    )
    hits = organic(QUESTION.upper(), f"It is a {GOLD}.")
    hits[1]["organic"].append({"link": "https://HuggingFace.co/datasets/x", "snippet": "rows"})
    web.play(hits)
    web.get = lambda path: (200, "A table. c4n4ry")
    result = await browse(SEARCH, visiting(web.address), DONE, track="gaia")
    assert (seen(endpoint)[3].count("https://"), GOLD in seen(endpoint)[3]) == (1, True)
    assert "withheld" in seen(endpoint)[5]
    assert [result.tallies[f"leaks_by_{by}"] for by in ("url", "question", "canary")] == [1, 1, 1]


def test_an_excerpt_of_the_question_is_a_leak_and_a_page_on_its_subject_is_not():
    guard = LeakGuard(f"{QUESTION} Give the common name, as it was spelled in 1962.", "", True)
    assert guard.cause("https://a.example", f"... {QUESTION[11:]} ...") == "question"
    assert guard.cause("https://shelf.co", "The ferry to Tarn Holm was built at a yard.") is None


WORDS = [f"w{n}" for n in range(20)]


@given(st.integers(0, 8), st.integers(12, 20), st.sampled_from([0, 1, 999]), st.sampled_from("x-"))
def test_the_shortcut_for_long_pages_changes_no_verdict(start, end, repeats, filler):
    text = " ".join([*WORDS[start:end], *[filler * 6] * repeats])
    guard = LeakGuard(" ".join(WORDS), "", False)
    quick = guard.cause("", text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leaks, "LONG_TEXT", len(text))
        assert guard.cause("", text) == quick


@given(st.lists(st.sampled_from([*"/:@[]%#.\\ \0é", "a", "1", "127", "::1", "99999"])).map("".join))
def test_any_address_is_refused_or_public_without_connecting(rest):
    with suppress(Forbidden):
        assert not checked_url(f"http://{rest}", ()).raw_host.startswith(("127.0.", "::1"))


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "a.localhost", "intranet", "a.internal", "0.0.0.0", "127.1"),
        *("2130706433", "0x7f.0.0.1", "0177.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1"),
        *("169.254.0.1", "100.64.0.1", "224.0.0.1", "[::1]", "[::]", "[fd00::1]", "[fe80::1]"),
        *("[::ffff:127.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]", "a.example@10.0.0.1"),
    ],
)
def test_private_addresses_are_classified_without_connecting(host):
    with pytest.raises(Forbidden):
        checked_url(f"http://{host}/", ())


def test_public_addresses_are_classified_without_connecting():
    for host in ("site.example", "8.8.8.8", "[2001:4860:4860::8888]", "bücher.example"):
        assert checked_url(f"https://{host}/a#b", ()).path == "/a"


async def test_a_public_name_for_a_private_address_is_refused(monkeypatch):
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("10.0.0.1", 80))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    with pytest.raises(Forbidden):
        await PublicResolver().resolve("site.example")


async def test_a_corpus_of_every_kind_of_file(capsys):
    files = {
        "a b.md": "# Otters\nOtters were swimming.",
        "deep/b.html": "<html><title>Voles</title><body><p>A vole in the café.</p></body></html>",
        "c.jsonl": '{"Text": "Stoats.", "url": "https://x.example"}\n{"text": "北京的博物馆"}',
        "questions.jsonl": '{"question": "Otters?", "answer": "yes"}',
        "old-run/run.json": "{}",
        "old-run/events.jsonl": '{"text": "otters"}',
        "d.png": "\0",
        "empty.txt": "",
    }
    folder = write_files(Path("docs"), files)
    (folder / "e.PDF").write_bytes(pdf("Badgers dig."))
    (folder / "f.txt").write_bytes("Hares\r\nrun.".encode("utf-16"))
    extractor = Extractor()
    corpus = await Corpus.open(folder, extractor, folder / "questions.jsonl")
    await extractor.close()
    found = {
        'otter AND (swim: "': "corpus://a b.md",
        "CAFE": "corpus://deep/b.html",
        "stoat": "https://x.example",
        "博物馆": "corpus://c.jsonl/2",
        "badger": "corpus://e.PDF",
        "hare": "corpus://f.txt",
    }
    for query, url in found.items():
        assert [hit.url for hit in await corpus.search(query, False)] == [url]
    assert await corpus.search("?", False) == []
    assert (await corpus.fetch("corpus://a%20b.md")).text == files["a b.md"]
    with pytest.raises(Unavailable, match="not in the corpus"):
        await corpus.fetch("corpus://../q.jsonl")
    assert (corpus.unsearched, "d.png" in capsys.readouterr().err) == (["d.png"], True)


async def test_a_snippet_comes_from_where_the_words_are_in_a_long_document():
    filler = "The ferry ran on. " * 5000
    folder = write_files(Path("docs"), {"a.txt": f"{filler}Otters chased the ferry. {filler}"})
    (hit,) = await (await Corpus.open(folder, Extractor(), None)).search(
        "otter chasing ferries", False
    )
    assert "Otters chased the ferry" in hit.snippet


async def test_links_in_a_circle_give_each_document_once():
    folder = write_files(Path("docs"), {"deep/a.txt": "Otters."})
    for name in ("up", "again"):
        (folder / "deep" / name).symlink_to("..")
    hits = await (await Corpus.open(folder, Extractor(), None)).search("otter", False)
    assert [hit.url for hit in hits] == ["corpus://deep/a.txt"]


@pytest.mark.parametrize("rest", ["me:key@a.example", "a.example/?token=key", "[", "a.example:x"])
def test_an_address_of_searxng_that_is_broken_or_may_hold_a_key_is_refused(rest):
    with pytest.raises(UsageError, match="no login or query"):
        chosen_sources(RunSettings(searxng_url=f"http://{rest}"))
    assert chosen_sources(RunSettings(searxng_url="http://[::1]:80/find/"))["search"] == "searxng"
