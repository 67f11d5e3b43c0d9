"""The docs lead only to pages, headings and files that exist."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PACKAGES = ("core", "eval", "graders", "redraft", "serving", "synth", "tasks", "train")
CODE_FOLDERS = (*PACKAGES, "benchmarks", "configs", "examples", "image", "scripts", ".ci")
CODE_FILES = ("Makefile", "pyproject.toml", ".env.example")
TOP_FOLDER = "|".join(map(re.escape, (*CODE_FOLDERS, "docs", "tests")))
REPOSITORY_PATH = re.compile(rf"(?<![\w./~-])(?:{TOP_FOLDER})/[\w./*-]*")
PLACEHOLDER = re.compile(r"/[A-Z_]+(?:[/.]|$)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def blocks_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def tokens_of(page):
    return [token for block in blocks_of(page) for token in (block, *(block.children or ()))]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    blocks = blocks_of(page)
    headings = [blocks[i + 1] for i, block in enumerate(blocks) if block.type == "heading_open"]
    texts = ("".join(token.content for token in heading.children) for heading in headings)
    return [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts]


def relative_links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens_of(page))
    return [unquote(target) for target in targets if target and not urlsplit(target).scheme]


def repository_paths(page):
    """Those in code, except patterns such as eval/MODEL/TRACK and files that an example adds."""
    kinds = "code_inline", "code_block", "fence"
    code = "\n".join(token.content for token in tokens_of(page) if token.type in kinds)
    paths = (path.rstrip("./") for path in REPOSITORY_PATH.findall(code))
    added = re.findall(r"```python\n# (\S+)\n", page.read_text())
    return [path for path in paths if not (PLACEHOLDER.search(path) or path in added)]


def exists(link, page):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    if not (target.is_relative_to(ROOT.resolve()) and target.exists()):
        return False
    return not anchor or anchor in anchors_of(target)


@each_page
def test_links_lead_to_files_and_headings(page):
    assert [link for link in relative_links(page) if not exists(link, page)] == []


@each_page
def test_repository_paths_exist(page):
    assert [path for path in repository_paths(page) if not any(ROOT.glob(path))] == []


def test_repository_paths_are_told_from_other_paths(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("`pytest tests/a.py` `runs/tasks/b` `eval/MODEL` core/c\n\n    cat image/d\n")
    assert repository_paths(page) == ["tests/a.py", "image/d"]


@each_page
def test_no_two_headings_share_an_anchor(page):
    anchors = anchors_of(page)
    assert {anchor for anchor in anchors if anchors.count(anchor) > 1} == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `a.b` key\n\n| A |\n|---|\n| [b](b.md#c) ![d](d.png) [e](https://e) |\n")
    assert (anchors_of(page), relative_links(page)) == (["the-ab-key"], ["b.md#c", "d.png"])
    links = "#credit", "CHANGELOG.md", "#no-such-heading", "no-such-page.md", ".."
    assert [link for link in links if exists(link, PAGES[0])] == ["#credit", "CHANGELOG.md"]


def test_pages_named_in_code_exist():
    files = [file for folder in CODE_FOLDERS for file in (ROOT / folder).rglob("*")]
    files += [ROOT / name for name in CODE_FILES]
    named = {
        (str(file.relative_to(ROOT)), link)
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for link in re.findall(r"\bdocs/[\w./-]+\.md(?:#[\w-]+)?", file.read_text(errors="ignore"))
    }
    assert named
    assert {(file, link) for file, link in named if not exists(link, PAGES[0])} == set()
