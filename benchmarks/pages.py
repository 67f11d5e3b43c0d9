"""Measures how much of what a browser shows is in the text that `visit` reads.

    .venv/bin/python benchmarks/pages.py PAGE.html...

Chromium renders each saved page with scripts off and no network. A word or number of its visible
text is kept if Redraft's text has it as well, as often. Addresses of links do not count.
"""

import re
import shutil
import sys
from collections import Counter
from pathlib import Path

from playwright.sync_api import sync_playwright

from redraft_tasks.web.parsers import Document, text_of

URL = "http://page.invalid/"
UNITS = {"numbers": r"\d+(?:[.,]\d+)*", "words": r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+"}
# Chromium's own text joins a raised digit to the number before it, and of a page that hides until
# its scripts have run, it gives their source.
SHOWN = """() => {
  for (const each of [document.documentElement, document.body])
    if (!each.checkVisibility()) each.style.setProperty('display', 'block', 'important');
  for (const each of document.querySelectorAll('sup, sub')) each.prepend(' ');
  return document.body.innerText;
}"""


def visible_texts(paths):
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        context = browser.new_context(java_script_enabled=False, offline=True)
        for path in paths:
            page = context.new_page()
            # With 204, a page that forwards to another stays where it is.
            page.route("**", lambda route: route.fulfill(status=204))
            page.route(URL, serving(path), times=1)
            page.goto(URL)
            yield page.evaluate(SHOWN)
            page.close()
        browser.close()


def serving(path):
    return lambda route: route.fulfill(body=path.read_bytes(), content_type="text/html")


def units(pattern, text):
    text = re.sub(r"\]\((https?|mailto|tel):(?:[^\s()]|\([^\s()]*\))*\)", "] ", text)
    return Counter(re.findall(pattern, text.replace("\N{SOFT HYPHEN}", "").casefold()))


def report(pairs):
    for name, pattern in UNITS.items():
        counts = [(units(pattern, shown), units(pattern, read)) for shown, read in pairs]
        kept = [((shown & read).total(), shown.total()) for shown, read in counts]
        found, whole = map(sum, zip(*kept, strict=True))
        complete = sum(some == every for some, every in kept)
        print(f"{name}: {found:,} of {whole:,} kept ({found / whole:.2%}), all on {complete} pages")
    shown, read = (sum(map(len, texts)) // len(pairs) for texts in zip(*pairs, strict=True))
    print(f"{len(pairs)} pages. Characters a page: {shown:,} visible, {read:,} read")


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]]
    texts = [text_of(Document("html", URL, None, path.read_bytes())) for path in paths]
    report(list(zip(visible_texts(paths), texts, strict=True)))
