"""The whole content of an HTML page, as lines of text with links and tables.

Nothing is dropped as boilerplate, since article extractors also drop tables, dates and captions.
"""

import re
from contextlib import suppress
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

LONGEST_CELL, WIDEST_SPAN = 500, 100
_INVISIBLE = re.compile(r"-.*|head|title|script|style|template|no(embed|frames)|datalist|desc|rp")
_BLOCK = re.compile(
    r"address|article|aside|blockquote|br|caption|center|d[dlt]|details|dialog|div|fieldset"
    r"|figcaption|figure|footer|form|h[1-6r]|header|hgroup|legend|li|main|menu|nav|[ou]l|option"
    r"|p|pre|section|summary|table|tbody|text|textarea|tfoot|thead|m?t[dhr]"
)
_FORMULAS = {
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "munder": "{}_{}",
    "mover": "{}^{}",
    "munderover": "{}_{}^{}",
    "mfrac": " {}/{}",
    "mroot": "root({}, {})",
}
_DIGIT_BREAK = "\0"
"""A marker that becomes a space if it lies between two digits. Parsed HTML never contains it."""
_KEPT_SPACE = "\N{NO-BREAK SPACE}"


def html_text(html: str, url: str | None) -> str:
    tree = LexborHTMLParser(html)
    base, title = tree.css_first("base[href]"), tree.css_first("title:not(svg title)")
    reader = _Reader(_absolute(url or "", (base and base.attributes["href"]) or ""))
    body = reader.text(tree.root, False) if tree.root else ""
    text = "\n".join([body, *reader.menus]).replace("\N{SOFT HYPHEN}", "")
    lines = (re.sub(" +", " ", line).lstrip(" ").rstrip() for line in _resolved(text).split("\n"))
    text = "\n".join(filter(None, lines)).replace(_KEPT_SPACE, " ")
    name = " ".join(title.text().split()) if title else ""
    return text if text.startswith(name) else f"{name}\n\n{text}"


class _Reader:
    def __init__(self, url: str) -> None:
        self._url = url
        self.menus: list[str] = []
        """Navigation menus go last, so that the start of a page is about its subject."""

    def text(self, node: LexborNode, is_verbatim: bool) -> str:
        tag = node.tag or "-"
        if tag == "-text":
            content = node.text_content or ""
            if is_verbatim:
                return content.expandtabs().replace(" ", _KEPT_SPACE)
            return re.sub(r"\s+", " ", content)
        if _INVISIBLE.fullmatch(tag):
            return f" {node.text()} " if _attribute(node, "type").startswith("math/tex") else ""
        style = _attribute(node, "style").replace(" ", "").lower()
        is_block = _BLOCK.fullmatch(tag) or re.search("display:(block|flex|grid|table)", style)
        if _attribute(node, "class") == "katex-html":  # A visual duplicate of a formula.
            return ""
        text = self._content(node, tag, is_verbatim or tag == "pre" or "white-space:pre" in style)
        if text.strip():
            text = self._marked(node, tag, style, text)
        if text.strip() and ("display:none" in style or "hidden" in node.attributes):
            # A hidden block is a closed tab or answer. Hidden inline text is a sort key or similar.
            is_kept = is_block or "\n" in text or tag in ("html", "body")
            text = f"[hidden: {text.strip()}]" if is_kept else ""
        if tag == "nav" and "<main" not in (node.html or ""):
            self.menus.append(text)
            return "\n"
        return f"\n{text}\n" if is_block or _attribute(node, "role") == "row" else text

    def _content(self, node: LexborNode, tag: str, is_verbatim: bool) -> str:
        if tag in ("table", "thead", "tbody", "tfoot") or _attribute(node, "role") == "rowgroup":
            above: dict[int, tuple[str, int]] = {}
            rows = [
                self._row(child, above) if child.tag == "tr" else self.text(child, False)
                for child in node.iter(include_text=True)
            ]
            return "\n".join(rows)
        if tag == "mtr" or _attribute(node, "role") == "row":
            return self._row(node, {})
        if tag == "img" and (alt := _attribute(node, "alt")):
            return f" [image: {' '.join(alt.split())}] "
        if tag in ("iframe", "frame"):
            return self._link(" frame ", _attribute(node, "src"), "")
        if tag == "input" and _attribute(node, "type").lower() in ("", "text", "number", "date"):
            return f" {_attribute(node, 'value')} "
        if tag == "math" and (formula := _attribute(node, "alttext")):
            return f" {formula} "
        if tag in _FORMULAS:
            terms = [_grouped(self.text(child, False)) for child in node.iter()]
            with suppress(IndexError):
                return _FORMULAS[tag].format(*terms) + _DIGIT_BREAK
        is_numbered = tag == "ol" and not node.attributes.keys() & {"reversed", "type"}
        pieces, number = [], _number(node, "start", 1)
        for child in node.iter(include_text=True):
            piece = self.text(child, is_verbatim)
            if is_numbered and child.tag == "li":
                number = _number(child, "value", number)
                piece, number = f"\n{number}. {piece.lstrip()}" if piece.strip() else "", number + 1
            pieces.append(piece)
        is_laid_out = re.search(r"display:\s*(inline-)?(flex|grid)", _attribute(node, "style"))
        text = (" " if is_laid_out else "").join(pieces)
        return text or (_attribute(node, "datetime") if tag == "time" else "")

    def _marked(self, node: LexborNode, tag: str, style: str, text: str) -> str:
        """Add plain-text marks for formatting that changes the meaning, such as superscripts."""
        if tag == "sup" or "vertical-align:super" in style:
            return _around(text, f"^{_grouped(text)}{_DIGIT_BREAK}")
        if tag == "sub" or "vertical-align:sub" in style:
            return _around(text, f"_{_grouped(text)}{_DIGIT_BREAK}")
        if tag in ("del", "s", "strike") or "line-through" in style:
            return _around(text, f"~~{text.strip()}~~")
        if tag == "a":
            is_note = text.strip(f" {_DIGIT_BREAK}").isdigit()
            return self._link(text, _attribute(node, "href"), f"[{text}]" if is_note else text)
        if tag in ("rt", "msqrt", "annotation"):
            return f"{'sqrt' if tag == 'msqrt' else ' '}({text.strip()})"
        is_boxed = (
            tag in ("button", "label", "select")
            or "display:inline-" in style
            or _attribute(node, "role").endswith(("cell", "header", "item", "tab", "option"))
        )
        if is_boxed:
            return f" {text} "
        # Style sheets set these apart, as a date from a time, or a price from its cents.
        if tag in ("span", "time", "data", "small"):
            return _DIGIT_BREAK * text[0].isdigit() + text + _DIGIT_BREAK * text[-1].isdigit()
        return text

    def _link(self, text: str, target: str, otherwise: str) -> str:
        if not target or target.lower().startswith(("#", "javascript:", "data:", "about:")):
            return otherwise
        return _around(text, f"[{text.strip()}]({_absolute(self._url, target)})")

    def _row(self, row: LexborNode, above: dict[int, tuple[str, int]]) -> str:
        """`above` has, by column, the cells that span down from earlier rows, and the rows left."""
        cells = {column: text for column, (text, rows) in above.items() if rows > 0}
        above.update({column: (text, rows - 1) for column, (text, rows) in above.items()})
        column = 0
        for cell in row.iter(include_text=True):
            text = self.text(cell, False).strip()
            if not text and cell.tag not in ("td", "th") and not _attribute(cell, "role"):
                continue
            # A cell that holds an article or a table only lays the page out.
            if is_plain := len(text) <= LONGEST_CELL and " | " not in text:
                text = "; ".join(filter(None, map(str.strip, text.split("\n"))))
            while column in cells:
                column += 1
            for _ in range(min(max(_number(cell, "colspan", 1), 1), WIDEST_SPAN)):
                cells[column] = text if is_plain or not text else f"\n{text}\n"
                if (rows := _number(cell, "rowspan", 1)) > 1:
                    above[column] = text if is_plain else "", rows - 1
                column, text = column + 1, ""
        texts = [cells.get(column, "") for column in range(max(cells, default=0) + 1)]
        return " | ".join(texts) if any(texts) else ""


def _attribute(node: LexborNode, name: str) -> str:
    return (node.attributes.get(name) or "").strip() if node.is_element_node else ""


def _number(node: LexborNode, name: str, default: int) -> int:
    value = _attribute(node, name)
    return int(value) if re.fullmatch(r"-?[0-9]{1,9}", value) else default


def _absolute(base: str, target: str) -> str:
    with suppress(ValueError):
        target = urljoin(base, target)
    return target.replace(" ", "%20")


def _resolved(text: str) -> str:
    return re.sub(rf"(?<=\d){_DIGIT_BREAK}+(?=\d)", " ", text).replace(_DIGIT_BREAK, "")


def _grouped(text: str) -> str:
    text = _resolved(text).strip()
    is_one = re.fullmatch(r"[-+\N{MINUS SIGN}]?[\w.]+|\W|\[.*[])]|\([^()]*\)", text)
    return text if is_one else f"({text})"


def _around(text: str, replacement: str) -> str:
    """`replacement`, with the spaces and line ends that were around `text`."""
    return text[: len(text) - len(text.lstrip())] + replacement + text[len(text.rstrip()) :]
