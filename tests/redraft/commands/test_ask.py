"""`ask`, with a scripted stand-in for the model, on the example corpus and on a loopback web."""

import json
import signal
import threading
from pathlib import Path

import pytest

from in_process import redraft
from research import finishing, reviewing, seen
from support import ROOT, calling, completion, start, wait_for

CORPUS = ROOT / "examples" / "research" / "corpus"
QUESTION = "When did {{ Marrowgate }} Slipway close?"
YARDS, FERRIES = "corpus://shipyards.html", "corpus://orrin-ferries.md"
CLOSED = "It closed in 1979, and its main shed is now a covered market."
SEARCH = calling(("search", {"query": ["Marrowgate"]}))
VISIT = calling(("visit", {"url": [YARDS, "corpus://gone.txt"]}))


def command(endpoint, *flags, where=("--corpus", CORPUS), question=QUESTION):
    agent = "--model", "m", "--base-url", endpoint.url, "--retries", 0
    return "ask", question, *where, *agent, *flags


def citing(answer, confidence, *pairs):
    return finishing(answer, confidence, evidences=[{"url": u, "evidence": e} for u, e in pairs])


def test_only_pages_that_were_read_are_sources_and_only_their_words_are_quoted(endpoint):
    claims = [
        (YARDS, CLOSED.upper()),
        (YARDS, "It burned down in 1980."),
        (FERRIES, "The Grey Petrel replaced the steamer"),  # True, but only a search hit.
        ("corpus://gone.txt", ""),
    ]
    endpoint.play(completion(), SEARCH, VISIT, citing("1979\nSource \x1b[2J", "92%", *claims))
    said = json.loads(redraft(*command(endpoint, "--json", "--save-path", "run"))[0])
    assert (said["confidence"], said["sources"]) == (92, [{"url": YARDS, "quote": CLOSED}])
    assert said["left_out"] == {"addresses": 2, "quotations": 2}
    assert said == json.loads(Path("run/answer.json").read_text())
    assert QUESTION in seen(endpoint)[1]
    assert FERRIES in seen(endpoint)[3]
    assert seen(endpoint)[3].endswith(f'{{"url": ["{FERRIES}"]}}.')
    assert "`finish`" in seen(endpoint)[5]
    assert not {"top_k", "temperature", "max_tokens"} & endpoint.bodies[-1].keys()

    out, _ = redraft(*command(endpoint, "--save-path", "run"))  # It has no reply left to ask for.
    assert f'Source      {YARDS}\n            "{CLOSED}"\n' in out
    assert out.startswith("Answer      1979\n            Source ?[2J\nConfidence  92 of 100")
    assert "Left out    2 sources that it never read" in out
    report, _ = redraft("report", "run")
    assert CLOSED in report
    assert "burned" not in out + report
    other = command(endpoint, "--save-path", "run", question="Why?")
    assert "another question" in redraft(*other, status=2)[1]


def test_an_answer_without_a_quotation_neither_ends_the_run_nor_beats_one_with(endpoint):
    invented = citing(
        "1980, by https://a.example/x", 100, (YARDS, CLOSED)
    )  # The page is read only in the next round.
    endpoint.play(completion(), invented)
    first = command(endpoint, "--save-path", "run", "--rounds")
    out, _ = redraft(*first, 1)
    assert "No page was read, so nothing supports this answer." in out
    assert "The answer names a page that it never read: https://a.example/x\n" in out
    assert "Source" not in out
    endpoint.play(completion(), reviewing(), VISIT, citing("1979", 40, (YARDS, CLOSED)))
    said = json.loads(redraft(*first, 2, "--json")[0])
    assert (said["answer"], said["confidence"], said["rounds"]) == ("1979", 40, 2)
    assert f"You have not read {YARDS}" in seen(endpoint, -3)[0]


def test_on_the_web_a_summarisers_words_are_no_quotation(endpoint, web):
    page = f"<html><body><p>{CLOSED}</p>{'<p>Other things happened.</p>' * 300}</body></html>"
    old, new, dead = (f"{web.address}/{name}" for name in ("old", "new", "dead"))
    hits = {"results": [{"title": "Yards", "url": old, "content": "A snippet of words."}]}
    files = {
        "/search": (200, hits),
        "/old": (302, "", {"Location": new}),
        "/new": (200, page, {"Content-Type": "text/html"}),
        "/dead": (404, "Not found here"),
    }
    web.get = lambda path: files[path.partition("?")[0]]
    extract = "The yard shut its gates in 1979."
    answer = citing("1979", 99, (old, extract), (dead, "Not found here"), (old, "A snippet of"))
    visit = calling(("visit", {"url": [old, dead]}))
    endpoint.play(completion(), SEARCH, visit, completion(extract), answer)
    where = "--searxng-url", web.address, "--allow-hosts", web.address.removeprefix("http://")
    said = json.loads(redraft(*command(endpoint, "--rounds", 1, "--json", where=where))[0])
    assert (said["sources"], said["pages_read"]) == ([{"url": new, "quote": None}], [new])
    assert f"Goal: {QUESTION}" in seen(endpoint, -2)[0]
    assert [path for path, _ in web.gets].count("/new") == 1


def test_ctrl_c_leaves_the_best_so_far_and_the_same_command_goes_on(endpoint):
    replies, released = (
        [completion(), VISIT, citing("1978", 50, (YARDS, CLOSED))],
        threading.Event(),
    )
    endpoint.respond = lambda body: replies.pop(0) if replies else released.wait() and None
    process = start(*command(endpoint, "--json"))
    try:
        wait_for(lambda: len(endpoint.bodies) == 4 or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    finally:
        released.set()
    assert process.returncode == 130, err
    early = json.loads(out)
    assert (early["answer"], early["is_final"]) == ("1978", False)
    endpoint.play(completion(), reviewing(), citing("1979", 95, (YARDS, CLOSED)))
    said = json.loads(redraft(*command(endpoint, "--json"))[0])
    assert (said["answer"], said["is_final"], said["run"]) == ("1979", True, early["run"])
    assert said["sources"] == early["sources"] == [{"url": YARDS, "quote": CLOSED}]


def test_a_failed_endpoint_leaves_the_best_so_far(endpoint):
    endpoint.play(completion(), finishing("1978", 50), (500, "down"))
    out, err = redraft(*command(endpoint), status=1)
    assert "1978" in out
    assert "best answer so far" in out
    assert "The same command resumes" in err


def test_a_plain_reply_is_checked_like_any_answer(endpoint):
    words = f'1979. "{CLOSED}" "Its owner then went to sea."\n**Confidence:** 80%'
    endpoint.play(completion(), VISIT, *[completion(words)] * 3)
    out, _ = redraft(*command(endpoint, "--rounds", 1))
    assert f"Confidence  80 of 100, as the model rates it\nSource      {YARDS}" in out
    assert "quotes words that no page read has: Its owner then went to sea." in out


def test_a_model_that_never_answers_gives_no_answer(endpoint):
    endpoint.respond = lambda body: SEARCH
    flags = "--rounds", 1, "--calls-per-round", 2, "--json"
    said = json.loads(redraft(*command(endpoint, *flags))[0])
    assert (said["answer"], said["confidence"], said["sources"]) == (None, None, [])


def test_settings_come_from_flags_then_the_file_then_the_defaults(endpoint):
    Path("own.yaml").write_text("rounds: 5\naccept_at: 50\n")
    flags = "--dry-run", "--config", "own.yaml", "--accept-at", 60
    said = json.loads(redraft(*command(endpoint, *flags))[0])
    assert (said["rounds"], said["accept_at"], said["calls_per_round"]) == ([5], 60, 20)
    out, err = redraft(*command(endpoint, "--dry-run", "--profile", "refine-equal", where=()))
    assert json.loads(out)["calls_per_round"] == 300
    assert "nothing to search" in err
    assert not (endpoint.bodies)
    assert not (endpoint.gets)
    assert not (Path("runs").exists())


@pytest.mark.parametrize(
    ("question", "flags", "cause"),
    [
        (QUESTION, (), "give --corpus FOLDER"),
        (" ", ("--corpus", CORPUS), "question is empty"),
        (QUESTION, ("--corpus", "nowhere"), "nowhere is no folder"),
        (QUESTION, ("--corpus", CORPUS, "--data-path", "q.csv"), "--data-path is for"),
        (QUESTION, ("--corpus", CORPUS, "--roles.judge.model", "j"), "takes no judge"),
        (QUESTION, ("--corpus", CORPUS, "--actions", "reply"), "--tool-format text"),
    ],
)
def test_bad_input_is_refused_before_any_call(endpoint, question, flags, cause):
    assert cause in redraft(*command(endpoint, where=flags, question=question), status=2)[1]
    assert not (endpoint.bodies)
    assert not (list(Path().glob("runs/2*")))
