"""A report as one page, which needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from redraft_core.base.console import printable
from redraft_core.store.run import now
from redraft_eval.analysis.summary import Report
from redraft_eval.show import overall, sentences, tables
from redraft_eval.show.transcripts import FOLDER, Entry

_HERE = Path(__file__).parent


def render(report: Report, entries: Sequence[Entry], notes: Sequence[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script, style = ((_HERE / name).read_text("utf-8") for name in ("viewer.js", "page.css"))
    colours, panels = {}, {}
    if curves := report.curves():
        from redraft_eval.show import plot  # It imports Pillow.

        colours = plot.colour_numbers(report)
        panels = {track: plot.page_panels(results, colours) for track, results in curves.items()}
    listed = msgspec.json.encode({"folder": FOLDER, "entries": entries}).decode()
    return environment.get_template("page.html").render(
        report=report,
        notes=notes,
        sentences=sentences,
        tables=tables,
        overall=overall.tables(report),
        colours=colours,
        curves=curves,
        panels=panels,
        made=now().replace("T", " ")[:16],
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        entries=Markup(listed.replace("<", "\\u003c")),
    )
