"""The text of a PDF, with its exponents and whole words."""

import re
from ctypes import c_double
from pathlib import Path

import pypdfium2
import pypdfium2.raw as pdfium

SMALLER, RAISED, LOWERED = 0.9, 0.2, 0.08
"""What marks a superscript or subscript, as fractions of the previous character's size."""
_BROKEN_WORD = re.compile(r"\b(\w*)\ufffe(\w*)")
_MAY_BE_SHIFTED = re.compile(r"(?<=[\w)])(?=[\d\N{MINUS SIGN}-])|(?<=\d)(?=\w)")


def pdf_text(content: bytes | Path, enough: float) -> str:
    """Pages are read until they hold `enough` characters. Empty if all pages are scans."""
    texts, length = [], 0
    with pypdfium2.PdfDocument(content) as pdf:
        for number, page in enumerate(pdf, 1):
            text = _joined(_with_exponents(page.get_textpage())).replace("\r", "")
            text = re.sub(r"[\0-\x08\x0e-\x1f]", "\N{REPLACEMENT CHARACTER}", text).strip()
            if text:
                texts.append(text)
            elif any(page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE])):
                texts.append(f"[Page {number} is a picture, whose text cannot be read.]")
            page.close()
            if (length := length + len(text)) > enough:
                break
    return "\n\n".join(texts) if length else ""


def _with_exponents(page: pypdfium2.PdfTextPage) -> str:
    """A PDF does not mark exponents: they are only smaller, and off the baseline."""
    text = page.get_text_range(errors="replace")
    # PDFium counts in UTF-16, where some characters take two places.
    wide = [match.start() for match in re.finditer("[\U00010000-\U0010ffff]", text)]

    def place(at: int) -> tuple[float, float]:
        index = pdfium.FPDFText_GetCharIndexFromTextIndex(page, at + sum(w < at for w in wide))
        x, y, matrix = c_double(), c_double(), pdfium.FS_MATRIX()
        pdfium.FPDFText_GetCharOrigin(page, index, x, y)
        pdfium.FPDFText_GetMatrix(page, index, matrix)
        return y.value, abs(pdfium.FPDFText_GetFontSize(page, index) * matrix.d)

    def mark(gap: re.Match[str]) -> str:
        (line, size), (next_line, next_size) = place(gap.start() - 1), place(gap.start())
        rise = next_line - line
        if next_size < SMALLER * size:
            return "^" if rise > RAISED * size else "_" if -rise > LOWERED * size else ""
        is_back = size < SMALLER * next_size and abs(rise) > LOWERED * next_size
        return " " if is_back and text[gap.start()].isdigit() else ""

    return _MAY_BE_SHIFTED.sub(mark, text)


def _joined(text: str) -> str:
    """PDFium has U+FFFE for a hyphen at the end of a line, which may be the word's own."""

    def join(match: re.Match[str]) -> str:
        start, end = match.groups()
        is_one_word = start[-1:].islower() and end[:1].islower() and f"{start}-{end}" not in text
        return start + end if is_one_word else f"{start}-{end}"

    return _BROKEN_WORD.sub(join, text).replace("\ufffe", "-") if "\ufffe" in text else text
