"""Runs of a user's own questions against mock endpoints."""

import json
import re
from pathlib import Path

from in_process import redraft
from research import finishing
from support import completion, write_files


def questions(endpoint, count, run="run", *flags):
    rows = (json.dumps({"question": f"Bird {n}?", "answer": "heron"}) for n in range(count))
    write_files(Path(), {"q.jsonl": "\n".join(rows), "corpus/a.md": "# Birds"})
    data = "--data-path", "q.jsonl", "--corpus", "corpus", "--rounds", 1, "--concurrency", 1
    agent = "--model", "m", "--base-url", endpoint.url, "--retries", 0
    return "eval", "questions", *data, *agent, "--save-path", run, "--json", *flags


def judged_by(server, price=0):
    prices = "--roles.judge.input-price", price, "--roles.judge.output-price", price
    return "--judge-model", "j", "--judge-base-url", server.url, *prices


def number(body):
    """Of the question, or -1 for the check before a run."""
    return int(found[1]) if (found := re.search(r"Bird (\d+)", str(body))) else -1


def right(**fields):
    status, body = finishing("heron", 99)
    return status, body | fields


def verdict(**fields):
    status, body = completion("correct: yes")
    return status, body | fields


def last_result(*command, status=0):
    return json.loads(redraft(*command, status=status)[0])["results"][-1]
