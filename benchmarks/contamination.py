"""How often the check against the tool benchmarks finds a planted copy, and flags an innocent task.

    python benchmarks/contamination.py

It reads the harnesses that are installed. Copies are of 100 tasks from each. The innocent tasks
are the built-in ones, and each benchmark's own against the other benchmarks.
"""

import asyncio
import json
import random
import re

import yaml

from redraft_synth.sources.environments.builtin import ENVIRONMENTS, environment_files
from redraft_tasks.contamination.tool_index import ToolIndex
from redraft_tasks.registry import family_named, tool_benchmarks

SAMPLE = 100
AROUND = "Good morning. First settle the open invoice INV-204 for our Leeds branch. {} Thank you."
rng = random.Random(0)


def with_other_figures(text):
    return re.sub(r"\d", lambda _: str(rng.randrange(10)), text)


def thinned(text):
    """Without every fifth word, or in Chinese every fifth pair of characters."""
    parts = re.findall(r"[\u3400-\u9fff]{1,2}|[^\s\u3400-\u9fff]+\s*", text)
    return "".join(part for n, part in enumerate(parts) if n % 5 != 4)


def changed(tools, **changes):
    own = (tool.get("function", tool) for tool in tools)
    return [tool | {key: change(tool) for key, change in changes.items()} for tool in own]


def bare(tool):
    return {"properties": {name: {} for name in tool["parameters"].get("properties", ())}}


def planted(index, task):
    said, tools = task.instruction, task.tools
    renamed = changed(tools, name=lambda tool: f"tool{rng.randrange(10**6)}")
    return {
        "request, copied": index.by_request(said),
        "request, within another": index.by_request(AROUND.format(said)),
        "request, other figures": index.by_request(with_other_figures(said)),
        "request, thinned": index.by_request(thinned(said)),
        "tools, copied": index.by_tools(tools),
        "tools, renamed": index.by_tools(renamed),
        "tools, undescribed": index.by_tools(
            changed(tools, description=lambda _: "", parameters=bare)
        ),
        "request and tools": index.by_request(said) or index.by_tools(tools),
    }


def flagged(index, tasks):
    return [
        match for said, tools in tasks if (match := index.by_tools(tools) or index.by_request(said))
    ]


def built_in():
    for name in ENVIRONMENTS:
        for files in (environment_files(name, number, 0) for number in range(20)):
            yield yaml.safe_load(files["task.yaml"])["request"], json.loads(files["tools.json"])


def measure(texts):
    index = ToolIndex(texts)
    samples = {name: rng.sample(own, min(SAMPLE, len(own))) for name, own in texts.items()}
    for name, sample in samples.items():
        found = [planted(index, task) for task in sample]
        counts = {way: sum(bool(each[way]) for each in found) for way in found[0]}
        print(f"{name}, of {len(sample)} planted: {counts}")
    own = list(built_in())
    print(f"Built in: {len(flagged(index, own))} of {len(own)} flagged")
    for name, sample in samples.items() if len(texts) > 1 else ():
        others = ToolIndex({other: own for other, own in texts.items() if other != name})
        matches = flagged(others, ((task.instruction, task.tools) for task in sample))
        print(f"{name}, against the others: {len(matches)} of {len(sample)}", *set(matches))
    return index


if __name__ == "__main__":
    installed = {name: spec for name, spec in tool_benchmarks().items() if spec.installed_at()}
    read = family_named("harness").tool_texts
    measure({name: asyncio.run(read(spec))[0] for name, spec in installed.items()})
