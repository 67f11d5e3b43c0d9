"""A research run against a scripted endpoint, and invented benchmark files."""

import base64
import hashlib
import io
import json
import zipfile
from itertools import cycle
from pathlib import Path

from redraft.settings.tracks import track_settings
from redraft_core.runner.run import run_all
from redraft_tasks.tracks import find_track, open_track
from running import wired_batch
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


def pdf(*pages):
    """Each page is a text, or as bytes the commands that draw it."""
    font = "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    numbers = range(3, 3 + 2 * len(pages), 2)
    kids = " ".join(f"{n} 0 R" for n in numbers)
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for n, page in zip(numbers, pages, strict=True):
        is_text = isinstance(page, str)
        stream = f"BT /F1 12 Tf 14 TL 20 100 Td ({page}) Tj ET" if is_text else page.decode()
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 200]/Contents {n + 1} 0 R{font}>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream ",
        ]
    body = "".join(f"{n} 0 obj{each}endobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>".encode()


def docx(body):
    space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        text = f"<w:document {space}><w:body>{body}</w:body></w:document>"
        archive.writestr("word/document.xml", text)
    return file.getvalue()


async def research(endpoint, *replies, track="questions", run="run", **flags):
    """Run one question, with `replies` after the endpoint's check. Returns the report's result."""
    if not Path("q.jsonl").exists():
        Path("q.jsonl").write_text(json.dumps({"question": QUESTION, "answer": GOLD}))
    write_files(Path("corpus"), {"ferry.md": "# Ferry\nIt was built at Marrowgate."})
    endpoint.play(completion(), *replies)
    usual = {"model": "m", "base_url": endpoint.url, "data_path": "q.jsonl", "corpus": "corpus"}
    settings = track_settings(track, usual | {"retries": 1} | flags, {}, "test")
    async with open_track(find_track(track, settings), settings) as tasks:
        await run_all([wired_batch({track: tasks}, settings, Path(run))])
    return summarise([Path(run)]).results[0]


def seen(endpoint, index=-1):
    return [message["content"] for message in endpoint.bodies[index]["messages"]]
