"""A research run against a scripted endpoint, and invented benchmark files."""

import base64
import hashlib
import json
from itertools import cycle
from pathlib import Path

from redraft.agents import plan_batch, run_batches
from redraft.track_defaults import track_settings
from redraft_tasks.tracks import find_track, open_track
from simulated_runs import summarise
from support import calling, completion, write_files

QUESTION = "Which bird is shown on the arms of the town where the ferry to Tarn Holm was built?"
GOLD = "zzheron"


def finishing(answer, confidence="", **others):
    return calling(("finish", {"answer": answer, "confidence": confidence, **others}))


def reviewing(value=1, known="The yard is Marrowgate."):
    fields = {"information_to_keep": known, "problems_to_focus": "p", "next_round_focus": "n"}
    return completion(
        f"```json\n{json.dumps({'trajectory_has_future_value': value, **fields})}\n```"
    )


def encrypted(text, canary):
    key = cycle(hashlib.sha256(canary.encode()).digest())
    return base64.b64encode(bytes(a ^ next(key) for a in text.encode())).decode()


def pdf(text):
    stream = f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET"
    font = "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    return (
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        "2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        f"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 200]/Contents 4 0 R{font}>>endobj\n"
        f"4 0 obj<</Length {len(stream)}>>stream\n{stream}\nendstream endobj\n"
        "trailer<</Root 1 0 R>>"
    ).encode()


async def research(endpoint, *replies, track="questions", run="run", **flags):
    """Run one question, with `replies` after the endpoint's check. Returns the report's result."""
    if not Path("q.jsonl").exists():
        Path("q.jsonl").write_text(json.dumps({"question": QUESTION, "answer": GOLD}))
    write_files(Path("corpus"), {"ferry.md": "# Ferry\nIt was built at Marrowgate."})
    endpoint.play(completion(), *replies)
    usual = {"model": "m", "base_url": endpoint.url, "data_path": "q.jsonl", "corpus": "corpus"}
    settings = track_settings(track, usual | {"retries": 1} | flags, {}, "test")
    async with open_track(find_track(track, settings), settings) as tasks:
        await run_batches([plan_batch({track: tasks}, settings, Path(run))])
    return summarise([Path(run)]).results[0]


def seen(endpoint, index=-1):
    return [message["content"] for message in endpoint.bodies[index]["messages"]]
