"""Times a report on 1,266 cases of 10 rounds, and its page in Chromium.

    .venv/bin/python benchmarks/report.py

A simulated agent makes the run: three calls a round, each with 2 kB of reasoning and 2.5 kB back.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from browser import chromium
from simulated_runs import Drifter, simulated_run

CASES, ROUNDS, REPEATS = 1266, 10, 3


def seconds(work):
    began = time.perf_counter()
    work()
    return round(time.perf_counter() - began, 2)


def report(run, folder):
    command = [sys.executable, "-m", "redraft", "report", run, "--save-path", folder]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def page_seconds(browser, path):
    page = browser.new_page()

    def open_page():
        page.goto(path.as_uri())
        page.locator("#list button").first.wait_for()

    def open_case():
        page.locator("#list button").first.click()
        page.locator("#case .turn").first.wait_for()

    return seconds(open_page), seconds(open_case)


def mib(paths):
    return round(sum(path.stat().st_size for path in paths) / 2**20, 1)


def main(home):
    settings = {"rounds": ROUNDS, "input_price": 1, "output_price": 4}
    agent = Drifter(looks=2, words=500)
    run = asyncio.run(simulated_run(home / "run", agent, CASES, CASES, **settings))
    first = [report(run, home / str(n)) for n in range(REPEATS)]
    again = [report(run, home / "0") for _ in range(REPEATS)]
    with chromium() as browser:
        opened = [page_seconds(browser, home / "0/report.html") for _ in range(REPEATS)]
    timings = {
        "report": first,
        "report_again": again,
        "page_opens": [page for page, _ in opened],
        "case_opens": [case for _, case in opened],
    }
    return {
        "records_mib": mib(run.rglob("events.jsonl")),
        "page_mib": mib([home / "0/report.html"]),
        "transcripts_mib": mib(home.glob("0/transcripts/*")),
        **{k: {"median": statistics.median(v), "seconds": v} for k, v in timings.items()},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(main(Path(folder)), indent=2))
