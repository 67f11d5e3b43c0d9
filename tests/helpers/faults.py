"""Runs whose every reply follows from its request, so that faults must leave them the same."""

import hashlib
import json
import re
from functools import partial
from pathlib import Path
from random import Random

from research import finishing, reviewing
from scripted import example, write_scripted
from support import calling, completion, write_files
from tool_tasks import rule_based_reply, write_builtin

_TIMES = {"at", "seconds", "machine_seconds"}


def timeless(text):
    """The checksum of a request for a lesson covers such times too."""
    text = re.sub(r'("role":"agent".*"request":")\w+', r"\1", text)
    return re.sub(r"Took [\d.]+ s|Time left: \d+ min", "", text)


def stamp_of(body):
    return "stamp" + hashlib.sha256(timeless(json.dumps(body)).encode()).hexdigest()[:16]


def is_check(body):
    return body["messages"][0]["content"] == "Reply with the word OK."


def stamped(policy):
    """Each reply names its request, so that a record tells which ones were answered."""

    def respond(body):
        if is_check(body):
            return completion()
        status, reply = policy(body, Random(stamp_of(body)))
        reply["choices"][0]["message"]["reasoning_content"] = stamp_of(body)
        return status, reply

    return respond


def _researcher(body, random):
    if body["model"] == "judge":
        return completion(f"correct: {random.choice(['yes', 'no'])}")
    if "tools" not in body:  # It does for a page's summary and for notes too.
        return reviewing(known=f"Fact {random.random()}.")
    turns = sum(message["role"] == "assistant" for message in body["messages"])
    if turns > random.randint(0, 3):
        return finishing(f"bird {random.random()}", random.choice([20, 40, 60, 92]))
    search = "search", {"query": [f"ferry {random.randint(0, 5)}"]}
    visit = "visit", {"url": [f"corpus://{random.randint(0, 5)}.md"], "goal": str(random.random())}
    return calling(*random.sample([search, visit, ("visit", {})], k=random.randint(1, 2)))


def research():
    """Searches, page summaries, malformed calls, reviews and a judge."""
    write_files(Path("corpus"), {f"{n}.md": f"# Ferry {n}\nBuilt in yard {n}." for n in range(6)})
    rows = [{"question": f"Which bird is on ferry {n}?", "answer": "heron"} for n in range(4)]
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "questions --data-path q.jsonl --corpus corpus --rounds 3 --judge-model judge"
    return [*flags.split(), "--judge-base-url", "URL"], stamped(_researcher)


def tools():
    """An environment whose state is in a sandboxed process's memory, with injected faults."""
    write_builtin("tools", count=6)
    flags = "tools --split all --noise 0.3 --faults all --conditions tool-noise"
    return flags.split(), stamped(lambda body, _: rule_based_reply(body, "rule-based"))


def programs(tasks=3, flags="--rounds 3"):
    """Candidates that run in the sandbox, some of which crash."""
    for number in range(tasks):
        folder = write_scripted(f"programs/{number}")
        brief = folder / "description.md"
        brief.write_text(f"{brief.read_text()}\nTask {number}.")

    def policy(body, random):
        code = random.choice(
            [
                example("solutions/baseline.py"),
                example("solutions/reference.py"),
                "raise SystemExit(3)",
            ]
        )
        return completion(f"```python\n{code}\n# {random.random()}\n```")

    return ["programs", "--actions", "reply", *flags.split()], stamped(policy)


def by_strategy(strategy, tasks):
    """Chains of unlike length, since a stamp must tell their first requests apart.

    With one task, branches are under way together.
    """
    return partial(programs, tasks, f"--rounds 5 --strategy {strategy}")


def parallel_research():
    flags, respond = research()
    flags[flags.index("--rounds") + 1] = "5"
    return [*flags, "--strategy", "parallel"], respond


def command(flags, url, folder):
    flags = [url if flag == "URL" else flag for flag in flags]
    usual = "--model", "m", "--base-url", url, "--concurrency", 3, "--save-path", folder
    return "eval", *flags, *usual


def recorded_stamps(folder):
    lines = [
        line
        for record in Path(folder).rglob("events.jsonl")
        for line in record.read_bytes().split(b"\n")[:-1]
        if line.startswith(b'{"event":"replied"')
    ]
    return [re.search(r"stamp[0-9a-f]{16}", line.decode())[0] for line in lines]


def outcome(folder):
    """Every event and result, and the scores, without what a clock gave and the failures."""

    def parsed(text):
        return json.loads(
            timeless(text), object_hook=lambda o: {k: o[k] for k in o.keys() - _TIMES}
        )

    found = {}
    for record in sorted(Path(folder).rglob("events.jsonl")):
        events = map(parsed, record.read_text().splitlines())
        events = sorted(events, key=lambda event: event.get("round", 0))  # Branches interleave.
        found[str(record.parent.relative_to(folder))] = (
            [event for event in events if event["event"] != "failed"],
            parsed(record.with_name("result.json").read_text()),
        )
    (result,) = json.loads(Path(folder, "report.json").read_text())["results"]
    return found, result["score"], result["interval"], result["failed"]
