"""The site that `make docs` builds, opened from its files in a browser without a network."""

import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from selectolax.lexbor import LexborHTMLParser

from browser import CHROMIUM, chromium
from support import ROOT

needs_browser = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
TOO_WIDE = """async () => {
    await new Promise(requestAnimationFrame);
    const boxes = [document.documentElement, ...document.querySelectorAll(".table-wrapper")];
    return boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText);
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = ["make", "--assume-old=setup", "docs", f"SITE={folder}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def test_each_link_leads_somewhere_and_nothing_is_loaded_from_the_network(site):
    pages = {file: LexborHTMLParser(file.read_text()) for file in site.rglob("*.html")}
    assert len(pages) > len([*ROOT.glob("docs/**/*.md")])
    ids = {file: {node.id for node in page.css("[id]")} for file, page in pages.items()}
    targets = set()
    for file, page in pages.items():
        for node in page.css("[href], [src]"):
            link = urlsplit(node.attributes.get("href") or node.attributes["src"])
            if link.netloc:
                assert node.tag == "a", node.html
            else:
                targets.add((file.parent / (link.path or file.name), unquote(link.fragment)))
    for file, anchor in targets:
        assert file.exists()
        assert not anchor or anchor in ids[file.resolve()], (file, anchor)


@needs_browser
def test_the_search_finds_a_guide(site):
    with chromium() as browser:
        page = browser.new_page()
        page.goto((site / "index.html").as_uri())
        page.fill("input[name=q]", "slurm")
        page.press("input[name=q]", "Enter")
        link = page.wait_for_selector("ul.search a[href*='guides/cluster']")
        assert Path(site, urlsplit(link.get_attribute("href")).path).exists()


@needs_browser
@pytest.mark.parametrize(
    "pages", ["reference/[c-d]*", pytest.param("**/*", marks=pytest.mark.slow)]
)
def test_no_table_runs_off_a_wide_or_a_narrow_page(site, pages):
    too_wide = {}
    with chromium() as browser:
        page = browser.new_page()
        for file in sorted(site.glob(f"{pages}.html")):
            if "<table" in file.read_text():
                page.goto(file.as_uri())
                for width in 1280, 375:
                    page.set_viewport_size({"width": width, "height": 800})
                    too_wide[file.name, width] = page.evaluate(TOO_WIDE)
    assert too_wide
    assert {place: boxes for place, boxes in too_wide.items() if boxes} == {}
