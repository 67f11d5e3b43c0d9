"""A user's own questions, asked of their own documents."""

import json
import os
import re
from pathlib import Path

import pytest

from in_process import redraft
from redraft_core.base.files import cache_folder
from redraft_tasks.families.research.browsing.citations import cited
from redraft_tasks.web.corpus_files import list_files
from research import GOLD, QUESTION, docx, finishing, research, seen
from support import calling, completion, write_files

DONE, NOTED = finishing(GOLD, 99), completion("Noted.")


def searching(query):
    return calling(("search", {"query": query}))


def visiting(url):
    return calling(("visit", {"url": url, "goal": "the bird"}))


async def test_a_long_document_says_how_to_read_on(endpoint):
    write_files(Path("corpus"), {"manual.txt": "filler " * 100_000 + "It is a heron."})
    url = "corpus://manual.txt"
    await research(endpoint, visiting(url), NOTED, visiting(f"{url}#part-2"), NOTED, DONE)
    first, second = seen(endpoint)[3::2]
    assert (first.endswith(f"visit {url}#part-2]"), second.endswith("Noted.")) == (True, True)
    assert ("<page>\nfiller " in (page := seen(endpoint, 4)[0]), "a heron." in page) == (1, 1)


@pytest.mark.parametrize(("track", "is_shown"), [("questions", True), ("gaia", False)])
async def test_a_page_that_holds_the_question_is_withheld_only_from_a_benchmark(
    endpoint, track, is_shown
):
    write_files(Path("corpus"), {"faq.md": f"{QUESTION} A heron."})
    for flags in ({}, {"replay": "run", "run": "again", "corpus": None}):
        await research(endpoint, searching("bird"), DONE, track=track, **flags)
        assert ("faq.md" in seen(endpoint)[-1]) == is_shown


async def test_the_questions_their_copies_and_reports_stay_out(endpoint):
    table = f"question,answer\n{QUESTION},{GOLD}\n"
    files = {"q.csv": table, "old/q.bak": table, "report.md": "Ours.", "out/run.json": GOLD}
    files |= dict.fromkeys(["runs/report.md", "runs/report.json", "runs/a/run.json"], GOLD)
    write_files(Path("corpus"), files)
    await research(endpoint, searching(f"{GOLD} ours"), DONE, data_path="corpus/q.csv")
    assert re.findall("corpus://.*", seen(endpoint)[-1]) == ["corpus://report.md"]


async def test_any_text_is_searched_and_the_report_names_the_rest(endpoint):
    texts = {"guide.rst": "otter", "tool.py": "otter = b'%PDF-'", "NOTES": "otter", "e.py": ""}
    folder = write_files(Path("corpus"), texts | {"a.png": "\0", "b.pdf": "%PDF-1.4 broken"})
    (folder / "memo.docx").write_bytes(docx("<w:p><w:r><w:t>otter</w:t></w:r></w:p>"))
    (folder / os.fsdecode(b"caf\xe9.txt")).write_bytes("otter in Zürich".encode() + b"\x92")
    (folder / "gbk.txt").write_bytes("otter 水库建于一九三一年".encode("gbk"))
    for run in ("run", "with the cached index"):
        replies = searching("otter"), visiting("corpus://caf%E9.txt"), NOTED, DONE
        result = await research(endpoint, *replies, run=run)
        for name in ("guide.rst", "tool.py", "NOTES", "memo.docx", "caf%E9.txt"):
            assert f"corpus://{name}\n" in seen(endpoint)[3]
        assert "otter in Zürich" in seen(endpoint, -2)[0]
        unread = "not searched, since no text could be read: 3 files (b.pdf, gbk.txt, a.png)"
        assert unread in result.warnings


async def test_an_address_that_the_case_never_saw_is_marked_and_counted(endpoint):
    real, invented = ({"evidence": "So.", "url": f"corpus://{n}.md"} for n in ("ferry", "policy"))
    done = finishing(GOLD, 99, evidences=[real, invented, "See corpus://law.md."])
    result = await research(endpoint, searching("ferry"), done)
    assert result.own.figures["answers"][0]["evidences"] == [
        real,
        invented | {"unseen": ["corpus://policy.md"]},
        {"evidence": "See corpus://law.md.", "unseen": ["corpus://law.md"]},
    ]
    assert "never saw in a search result or visit: 2" in result.warnings[0]


async def test_a_true_citation_is_not_marked_however_it_is_written(endpoint):
    write_files(Path("corpus"), {"Old ferry.md": "A ferry."})
    url = "corpus://ferry.md"
    texts = f"`{url}`", f"**{url}**", f"{url}:1", f"见{url}。是", "In corpus://Old ferry.md."
    evidences = [*texts, {"url": f"{url} (line 1)"}, {"url": "N/A"}, f"见{url}x", "corpus://Ol"]
    done = finishing(GOLD, 99, evidences=evidences)
    result = await research(endpoint, searching("ferry"), visiting(f"{url}#yard"), NOTED, done)
    assert seen(endpoint)[-1].endswith("Noted.")
    unseen = [
        each["unseen"] for each in result.own.figures["answers"][0]["evidences"] if "unseen" in each
    ]
    assert unseen == [[f"{url}x"], ["corpus://Ol"]]


def test_a_regrade_gives_the_same_warnings(endpoint):
    files = {"faq.md": f"{QUESTION} A heron.", "a.png": "\0"}
    write_files(Path("docs"), files | {"q.csv": f"question,answer\n{QUESTION},{GOLD}"})
    evidences = [{"url": "corpus://faq.md"}, {"url": "corpus://policy.md"}]
    endpoint.play(completion(), searching("bird"), finishing(GOLD, 99, evidences=evidences))
    flags = "--data-path", "docs/q.csv", "--corpus", "docs", "--save-path", "run"
    command = "eval", "questions", *flags, "--model", "m", "--base-url", endpoint.url
    first, again = (
        json.loads(redraft(*each, "--json")[0])["results"][0]["warnings"]
        for each in (command, ("regrade", "run"))
    )
    assert (len(first), again) == (2, [*first, "regraded since it was run"])


@pytest.mark.parametrize(
    ("evidence", "urls"),
    [
        ({"url": "corpus://a b.md"}, ["corpus://a b.md"]),
        ({"url": "policy.md"}, ["policy.md"]),
        ({"url": "https://a.example/x_(y), http://b.example"}, None),
        (json.dumps([{"url": "https://a.example/x_(y)"}, "(http://b.example)"]), None),
        ({"source": ["[A](https://a.example/x_(y))", "http://b.example."]}, None),
        ([{"url": ""}, {"url": "none"}, {"url": 3}, None], []),
    ],
)
def test_addresses_are_found_in_evidence_of_any_shape(evidence, urls):
    both = ["https://a.example/x_(y)", "http://b.example"]
    assert list(cited(evidence)) == (both if urls is None else urls)


@pytest.mark.parametrize("name", ["meta.json", "unread.json", "*.idx"])
async def test_a_damaged_index_is_built_again(endpoint, name, empty_cache):
    write_files(Path("corpus"), {"a.md": "A heron."})
    await research(endpoint, DONE)
    for file in cache_folder().glob(f"corpora/*/{name}"):
        file.write_bytes(b"")
    await research(endpoint, searching("heron"), DONE, run="again")
    assert "corpus://a.md" in seen(endpoint)[3]


def test_files_of_keys_stay_out():
    keys = "id_rsa", "tls.pem", "prod.env", "credentials", "app/client_secret.json", "secrets.yaml"
    kept = "secrets.md", "tokens.py"
    folder = write_files(Path("corpus"), dict.fromkeys([*keys, *kept], "text"))
    assert set(list_files(folder, None)[0]) == set(kept)
