"""Sphinx's settings for `make docs`. The navigation is the lists of links in each index.md."""

import re
from importlib import metadata

project = "Redraft"
release = metadata.version("redraft")
extensions = ["myst_parser", "sphinx_copybutton"]
myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # Or the two hyphens of a flag would become a dash.
html_theme = "furo"
html_title = f"Redraft {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["site.js"]
html_show_copyright = False
html_copy_source = False
html_use_index = False


def add_navigation(app, page, source):
    """Sphinx's own directives would show as code where the pages are read as plain Markdown."""
    if page.endswith("index"):
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            links = re.findall(r"^- \[(.+?)\]\((\S+)\.md\)", section, re.MULTILINE)
            entries = "".join(f"{title} <{target}>\n" for title, target in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app):
    app.connect("source-read", add_navigation)
    return {"parallel_read_safe": True}
