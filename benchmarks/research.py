"""Measures one long research case: peak memory, and how its record grows.

    .venv/bin/python benchmarks/research.py

The agent is a scripted stand-in that searches a made-up corpus until each budget forces an answer.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from aiohttp import web

WORDS = [f"word{n}" for n in range(5000)]
REVIEW = {"trajectory_has_future_value": 1}
REVIEW |= dict.fromkeys(("information_to_keep", "problems_to_focus", "next_round_focus"), "Go on.")
rng = random.Random(0)


async def reply(request):
    raw = await request.read()
    body, message = json.loads(raw), {"content": json.dumps(REVIEW)}
    if "tools" in body:
        name, arguments = "search", {"query": [" ".join(rng.sample(WORDS, 3))]}
        if "budget is spent" in body["messages"][-1]["content"]:
            name, arguments = "finish", {"answer": "a", "confidence": 50}
        call = {"function": {"name": name, "arguments": json.dumps(arguments)}}
        message = {"reasoning_content": "Thinking. " * 100, "tool_calls": [call]}
    usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 300}
    return web.json_response({"choices": [{"message": message}], "usage": usage})


async def run_case(folder, url, calls):
    run, began, peak = folder / f"run-{calls}", time.monotonic(), 0
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "redraft", "eval", "questions", "--model", "scripted"),
        *("--base-url", url, "--data-path", folder / "q.csv", "--corpus", folder / "corpus"),
        *("--max-calls", str(calls), "--save-path", run),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
    )
    while process.returncode is None:
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(True)]))
        await asyncio.sleep(0.05)
    assert process.returncode == 0
    size = next(run.rglob("events.jsonl")).stat().st_size
    print(
        f"{calls} calls: peak {peak / 2**20:.0f} MiB, record {size / 2**20:.2f} MiB "
        f"({size / calls:.0f} bytes a call), {time.monotonic() - began:.0f} s"
    )


async def main(folder):
    (folder / "q.csv").write_text("question,answer\nWhich word?,a\n")
    (folder / "corpus").mkdir()
    documents = (json.dumps({"text": " ".join(rng.choices(WORDS, k=400))}) for _ in range(2000))
    (folder / "corpus" / "all.jsonl").write_text("\n".join(documents))
    application = web.Application(client_max_size=2**26)
    application.router.add_post("/v1/chat/completions", reply)
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    for calls in (150, 500, 1500):
        await run_case(folder, f"http://127.0.0.1:{runner.addresses[0][1]}/v1", calls)
    await runner.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
