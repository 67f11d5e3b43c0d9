"""Measures many research cases at once: their memory, and how busy they keep a server.

    .venv/bin/python benchmarks/speed/load.py [memory] [slots] [--plain] [--only VARIANT...]

The agent, the search engine and the pages are mocks on loopback. See docs/evidence/speed.md.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path
from random import Random

from aiohttp import web
from endpoint import Endpoint, calling
from processes import run

from redraft_synth.admission.drafts import write_files

WORDS = [f"word{number}" for number in range(5000)]
SLOTS, SLOT_CALLS = 256, 30
SLOW_PROGRAM = '#include <bits/stdc++.h>\nint main() { std::regex r("a+"); std::cout << 1; } // '
PROBLEM = {
    "statement.txt": "Print 1.",
    "config.yaml": "time: 1s\nmemory: 256m\nsubtasks:\n- score: 100\n  n_cases: 1\n",
    "chk.cc": '#include <cstdio>\nint main() { fputs("Ratio: 0.5", stderr); return 7; }',
    "testdata/1.in": "1",
    "testdata/1.ans": "1",
}
random = Random(0)

parser = argparse.ArgumentParser()
parser.add_argument("measures", nargs="*", default=["memory", "slots"])
parser.add_argument("--plain", action="store_true", help="the endpoint streams no reply")
parser.add_argument("--only", nargs="+", help="such as 100, or alone, parsing or compiling")
OPTIONS = parser.parse_args()


def words(count):
    return " ".join(random.choices(WORDS, k=count))


def page(paragraphs):
    text = "".join(f"<p>{words(100)}.</p>" for _ in range(paragraphs))
    return f"<html><body><article>{text}</article></body></html>"


THOUGHT = words(100)
PAGES = {"usual": page(60), "large": page(10_000)}
RESULTS = [
    json.dumps(
        {"results": [{"url": f"https://{words(1)}.example", "title": words(5), "content": words(20)}
                     for _ in range(10)]}
    )
    for _ in range(100)
]  # fmt: skip


async def search(request):
    return web.json_response(text=random.choice(RESULTS))


async def visit(request):
    return web.Response(text=PAGES[request.match_info["size"]], content_type="text/html")


ROUTES = web.get("/search", search), web.get("/v1/pages/{size}", visit)


def researcher(calls, visits=None):
    """`visits` gives the address of a page to read at every tenth call."""

    def script(body, turn):
        if turn == calls - 1:
            return calling("finish", turn, answer="a", confidence=99)
        if visits and turn % 10 == 8:
            return calling("visit", turn, url=[f"{visits()}?{turn}"], goal="Any.")
        return {"reasoning_content": THOUGHT, **calling("search", turn, query=[words(3)])}

    return script


def questions(name, count, url):
    rows = ({"question": f"Which word is number {n}?", "answer": "a"} for n in range(count))
    Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    home = url.removesuffix("/v1")
    return {
        **{"tasks": "questions", "data_path": f"{name}.jsonl", "save_path": name},
        **{"model": "mock", "base_url": url, "concurrency": count},
        **{"searxng_url": home, "allow_hosts": [home.removeprefix("http://")]},
    }


async def on_one_loop(*runs, **options):
    program = Path(__file__).with_name("client_runs.py")
    return await run(sys.executable, program, json.dumps(runs), **options)


async def memory(calls):
    """No agent gets a reply until all 1,000 wait for one, so all are open at their longest."""
    script = researcher(calls, lambda: f"{url}/pages/usual")
    endpoint = Endpoint(script, together=1000, streams=not OPTIONS.plain)
    async with endpoint.serving(*ROUTES) as url:
        used = await on_one_loop(questions("many", 1000, url), watches_memory=True)
    assert len(endpoint.busy) == 1000 * (calls + calls // 10)
    size = endpoint.longest_request / 1024
    print(f"1,000 cases x {calls} calls, up to {size:.0f} KiB a request: {used.peak_mib:.0f} MiB")


async def slots(disturbance):
    """The disturbing case has another endpoint, and goes on until the others have ended."""
    endpoint = Endpoint(researcher(SLOT_CALLS), seconds=1, slots=SLOTS, streams=not OPTIONS.plain)

    def disturber(body, turn):
        if len(endpoint.busy) == SLOTS * SLOT_CALLS:
            return calling("finish", turn, **({"answer": "a", "confidence": 99} if is_page else {}))
        if is_page:
            return calling("visit", turn, url=[f"{other_url}/pages/large?{turn}"], goal="Any.")
        if turn % 2:
            return calling("submit", turn)
        return calling("write_file", turn, path="solution.cpp", content=f"{SLOW_PROGRAM}{turn}")

    is_page, other = disturbance == "parsing", Endpoint(disturber)
    async with (
        endpoint.serving(*ROUTES) as url,
        other.serving(*ROUTES) as other_url,
    ):
        runs = [questions("many", SLOTS, url)]
        if is_page:
            runs.append(questions("reader", 1, other_url))
        elif disturbance == "compiling":
            write_files(Path("problem"), PROBLEM)
            where = {"tasks": "problem", "save_path": "coder", "base_url": other_url}
            runs.append({**where, "model": "mock", "rounds": 100})
        await on_one_loop(*runs)
    assert len(endpoint.busy) == SLOTS * SLOT_CALLS
    began, ended = min(span[0] for span in endpoint.busy), max(span[1] for span in endpoint.busy)

    def busy(since, until):
        spans = (min(end, until) - max(start, since) for start, end in endpoint.busy)
        return f"{sum(span for span in spans if span > 0) / SLOTS / (until - since):.1%}"

    meanwhile = sum(began < start < ended for start, _ in other.busy) // 2
    print(
        f"{disturbance} ({meanwhile} times meanwhile): {busy(began, ended)} of the "
        f"slots busy, {busy(began + 2, ended - 2)} without the first and last 2 s"
    )


MEASURES = {"memory": (memory, (10, 100)), "slots": (slots, ("alone", "parsing", "compiling"))}
for name in OPTIONS.measures:
    measure, variants = MEASURES[name]
    for variant in (each for each in variants if not OPTIONS.only or str(each) in OPTIONS.only):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            asyncio.run(measure(variant))
