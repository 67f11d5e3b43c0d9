"""The page in headless Chromium."""

import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser import CHROMIUM, chromium
from in_process import redraft
from redraft_core.base.errors import Failure
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Reply, Usage
from redraft_core.store.outcomes import Feedback, Verdict
from simulated_runs import Drifter, scripted_run, simulated_run
from support import NumberTask, calls

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--\u2028"
PATCH = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n--- old\n"


class Patching(NumberTask):
    async def feedback(self, round_number, candidate):
        return Feedback("Seen.", round_number)

    async def grade(self, round_number, candidate):
        return Verdict("ok", 50)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    call = ToolCall("1", "submit", json.dumps({"answer": f"2 20\nkept\nnew {MARKUP}"}))
    thinking = Reply(Message("assistant", MARKUP, f"why {MARKUP}", (call,)), Usage(9, 9))
    answers = "1 70\nkept\nold", thinking, "1 5", "bad"
    with chdir(home := tmp_path_factory.mktemp("page")):
        asyncio.run(scripted_run("1", *answers, model=MARKUP, tasks=["<b>a", "b"]))
        asyncio.run(simulated_run("runs/2", Drifter(), tasks=210, rounds=3, track="drift"))
        redraft("synth", "dataset", "runs/2", "--save-path", "data")
        redraft("report", "runs", "data", "--save-path", "out")
        asyncio.run(scripted_run("../lone/a", "1 10", "3 60", "2 70", tasks="a", rounds=3))
        asyncio.run(scripted_run("../lone/b", "1 10", "99 40", tasks="a", rounds=3, model="n"))
        patches = [PATCH + line for line in ("+first\n", "+second\n")]
        redraft("report", asyncio.run(scripted_run(".patches", *patches, tasks=[Patching()])))
        wide = {"tasks": "a", "rounds": 4, "strategy": "parallel"}
        redraft("report", asyncio.run(scripted_run(".tree", "1 10", "2 5", "7 60", "bad", **wide)))
        noting = "1 10", Reply(Message("assistant", MARKUP), Usage(9, 9)), "2 20"
        lessons = scripted_run(".lessons", *noting, tasks="a", strategy="reflexion")
        redraft("report", asyncio.run(lessons))
    return home


@pytest.fixture(scope="module")
def browser(home):
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, home):
    page, complaints = browser.new_page(), []
    page.requests_made = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: page.requests_made.append(request.url))
    page.goto((home / "out/report.html").as_uri())
    yield page
    assert complaints == []
    assert all(url.startswith((home / "out").as_uri()) for url in page.requests_made)
    assert (page.title(), page.locator("img").count()) == ("Redraft report", 0)
    page.close()


def test_a_case_loads_on_demand_and_shows_each_round_with_its_diff(page):
    assert len(page.requests_made) == 1
    page.get_by_role("button", name="<b>a").click()
    case = page.locator("#case")
    expect(case.locator("[aria-current]")).to_have_text("Round 2grade 20.0 · selected")
    assert len(page.requests_made) == 2
    assert case.locator("del").all_text_contents() == ["- 1 70", "- old"]
    assert case.locator("ins").all_text_contents() == ["+ 2 20", f"+ new {MARKUP}"]
    assert case.locator(".thought").text_content() == f"why {MARKUP}"
    expect(case).to_contain_text("Calls submit")
    case.get_by_role("button", name="Round 1").click()
    expect(case).to_contain_text("rank 1")


def test_a_report_of_one_task_opens_its_case_and_shows_no_empty_statistics(browser, home):
    out, _ = redraft("report", home / "lone", "--save-path", "out")
    page = browser.new_page()
    page.goto(Path("out/report.html").resolve().as_uri())
    for text in out, page.locator("main").inner_text(), Path("out/report.md").read_text():
        assert "60.0" in text
        assert "on one task, so it may be chance" in text
        assert not re.search(r"95%|100\.0|no clear|no rule|Paired", text)
    redraft("report", home / "lone/a", "--save-path", "out")
    page.reload()
    expect(page.locator("#case [aria-current]")).to_have_text("Round 2grade 60.0 · selected")
    expect(page.locator("#list")).to_be_hidden()


def test_a_patch_is_shown_against_the_start(browser, home):
    page = browser.new_page()
    page.goto((home / "runs/.patches/report.html").as_uri())
    expect(page.locator("#case ins")).to_have_text(["+second"])
    expect(page.locator("#case del")).to_have_text(["--- old"])


def test_a_tree_is_drawn_and_a_round_is_shown_against_its_parent(browser, home):
    page = browser.new_page()
    page.goto((home / "runs/.tree/report.html").as_uri())
    nodes = page.locator(".tree button")
    expect(nodes.nth(2)).to_have_text("Round 3 · selectedfeedback 7grade 60.0")
    first, second, third, fourth = (node.bounding_box() for node in nodes.all())
    assert first["y"] == third["y"] < second["y"] == fourth["y"]
    assert first["x"] == second["x"] < third["x"] == fourth["x"]
    expect(page.locator("#case")).to_contain_text("Round 3 continues round 1.")
    expect(page.locator("#case del")).to_have_text(["- 1 10"])
    expect(page.locator("#case .turn").first).to_contain_text("rank 1")
    nodes.nth(1).click()
    expect(page.locator("#case")).to_contain_text("Round 2 is a draft")


def test_a_round_keeps_its_own_turns_and_feedback_after_an_earlier_one_failed(browser):
    replies = Failure("endpoint", "gone"), calls(*[("submit", {"answer": "2 20"})] * 2)
    wide = scripted_run("w", *replies, tasks="a", strategy="parallel", concurrency=2)
    with ThreadPoolExecutor() as thread:  # The browser has this thread's event loop.
        run = thread.submit(asyncio.run, wide).result()
    redraft("report", run)
    page = browser.new_page()
    page.goto((run / "report.html").resolve().as_uri())
    nodes = page.locator(".tree button")
    expect(nodes).to_have_text(["Round 1no candidate", "Round 2feedback 2valid"])
    nodes.last.click()
    expect(page.locator("#case .turn").last).to_contain_text("Not run.")


def test_lessons_are_shown_as_text(browser, home):
    page = browser.new_page()
    page.goto((home / "runs/.lessons/report.html").as_uri())
    expect(page.locator("#case details", has_text="From round 1")).to_contain_text(MARKUP[:20])
    assert page.locator("img").count() == 0


def test_filters_narrow_and_order_the_list(page):
    page.get_by_label("From").select_option(index=1)
    page.get_by_label("Order").select_option("1")
    assert page.locator("#list b").all_text_contents() == ["5.0", "20.0"]
    page.get_by_label("Only").select_option("best candidate not selected")
    assert page.locator("#list b").all_text_contents() == ["20.0"]
    page.get_by_label("Name").fill("nothing")
    expect(page.locator("#count")).to_contain_text("0 of")


def test_the_keyboard_reaches_every_case_and_round(page):
    page.keyboard.press("/")
    for key in "Enter", "Enter", "ArrowDown":
        page.keyboard.press(key)
    expect(page.locator("#case h3")).to_have_text("b")
    expect(page.locator(".rounds")).to_be_visible()
    page.keyboard.press("ArrowRight")
    expect(page.locator(".rounds [aria-current]")).to_contain_text("invalid")
    expect(page.locator(".rounds [aria-current]")).to_be_focused()
    page.locator("#list button").last.click()
    page.keyboard.press("j")
    expect(page.locator("#case h3")).to_have_text("task-198")


def test_a_dataset_shows_which_turns_carry_loss_and_why(page):
    page.get_by_label("Only").select_option("setback")
    page.locator("#list button").first.click()
    expect(page.locator(".turn.loss").first).to_contain_text("Handed in the first valid candidate")
    expect(page.locator(".turn.no-loss").first).to_contain_text("no loss · setback: Belongs to")


def test_it_follows_the_dark_scheme_and_fits_a_narrow_screen(page):
    def colours():
        script = "e => [getComputedStyle(document.body).backgroundColor, getComputedStyle(e).fill]"
        return page.locator("svg text").first.evaluate(script)

    light = colours()
    page.emulate_media(color_scheme="dark")
    assert not set(colours()) & set(light)
    page.get_by_role("button", name="Light / dark").click()
    assert colours() == light
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#list button").first.click()
    expect(page.locator(".rounds")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_page_without_its_transcripts_says_so(browser, home):
    page = browser.new_page()
    page.goto(Path(shutil.copy(home / "out/report.html", "alone.html")).resolve().as_uri())
    page.locator("#list button").first.click()
    expect(page.locator("#case")).to_contain_text("Keep the two together")
