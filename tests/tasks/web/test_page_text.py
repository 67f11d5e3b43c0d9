"""The text of a page or document says what the original said."""

import pytest

from redraft_tasks.web.extraction import Extractor
from redraft_tasks.web.parsers import Document, text_of
from research import docx, pdf

URL = "https://dam.example/a/b"
CHINESE = "水库建于一九三一年"
SCAN = b"BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"


def read(content, kind="html", charset=None):
    return text_of(Document(kind, URL, charset, content))


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("10<sup>6</sup> m, 10<sup>-6</sup>, 2<sup>n + 1</sup>", "10^6 m, 10^-6, 2^(n + 1)"),
        ('in 1931<sup><a href="#n">2</a></sup>.', "in 1931^[2]."),
        ('in 1931<a href="#n"><sup>2</sup></a>.', "in 1931^2."),
        ("H<sub>2</sub>O <sup>1</sup>2019", "H_2O ^1 2019"),
        ('10<span style="vertical-align: super">6</span>', "10^6"),
        ('on <time datetime="2019-03-14">14 March</time>, for', "on 14 March, for"),
        ('on <time datetime="2019-03-14"></time>.', "on 2019-03-14."),
        ("<span>28.09.19</span><span>12:44</span>, 1,<span>931</span>", "28.09.19 12:44, 1,931"),
        ("<s>40</s>30, <b>1</b>931", "~~40~~30, 1931"),
        ('<span style="display:none">7001</span>480', "480"),
        ("<p>Why?<div hidden>Since 1931.</div>", "Why?\n[hidden: Since 1931.]"),
        ("<html hidden><my-app hidden><p>Loaded.", "[hidden: [hidden: Loaded.]]"),
        ("<math><msup><mn>10</mn><mn>6</mn></msup></math>", "10^6"),
        ("<math><mn>2</mn><mfrac><mn>1</mn><msqrt><mn>3</mn></msqrt></mfrac>", "2 1/(sqrt(3))"),
        ('<p><script type="math/tex">x^2</script><script>hide()</script>', "x^2"),
        ("<div role=row><span role=cell>2021</span><span role=cell>37</span></div>", "2021 | 37"),
        ("<p><span role=gridcell>2021</span><span role=gridcell>37</span>", "2021 37"),
        ('<div style="display: flex"><span>2021</span><span>37</span></div>', "2021 37"),
        ("<ul><li>Gauge 4<table><tr><td>52<td>55</table></ul>", "Gauge 4\n52 | 55"),
        ("<table><tr><td>1<td><td>3<br>4</table>", "1 | | 3; 4"),
        (
            "<table><tr><th rowspan=2>Year<th colspan=2>Depth<th>Note<tr><th>May<th>June</table>",
            "Year | Depth | | Note\nYear | May | June",
        ),
        ("<table><tr><td><table><tr><td>1<td>2<tr><td>3<td>4</table></table>", "1 | 2\n3 | 4"),
        ("<dl><dt>2021<dd>37</dl><select><option>1<option>2</select>", "2021\n37\n1\n2"),
        ("<ol start=7><li>Open<li value=9>Shut<li>Go</ol>", "7. Open\n9. Shut\n10. Go"),
        ("<pre>if a:\n    b  = 1</pre>", "if a:\n    b  = 1"),
        ('<a href="../c d">More</a>', "[More](https://dam.example/c%20d)"),
        (
            '<img alt="Depth: 37 m"><iframe src=/t></iframe>',
            "[image: Depth: 37 m] [frame](https://dam.example/t)",
        ),
        (
            "<title>Dam</title><nav>Home</nav><p>Text.<aside>37 m</aside><footer>2019</footer>",
            "Dam\n\nText.\n37 m\n2019\nHome",
        ),
    ],
)
def test_html(html, text):
    assert read(html.encode()) == text


@pytest.mark.parametrize(
    ("content", "charset", "text"),
    [
        (f"<meta charset=gbk>{CHINESE}".encode("gbk") + b"\xce.", None, f"{CHINESE}\ufffd."),
        (CHINESE.encode("gbk") + b"\xce.", "gb2312", f"{CHINESE}\ufffd."),
        (CHINESE.encode("gbk"), None, CHINESE),
        ("Zürich".encode() + b"\x92", "utf-8", "Zürich\ufffd"),
        ("Zürich Málaga".encode() + b"\x92s", None, "Zürich Málaga\u2019s"),
        ("Zürich, 5 €".encode("cp1252"), "iso-8859-1", "Zürich, 5 €"),
        ("Zürich".encode("utf-16"), "latin-1", "Zürich"),
        ("cafÃ©".encode(), None, "cafÃ©"),
        (b"a-b", "punycode", "a-b"),
    ],
)
def test_a_bad_byte_costs_itself_alone(content, charset, text):
    assert read(content, charset=charset) == text


@pytest.mark.parametrize(
    ("pages", "text"),
    [
        (["a reser-) Tj T* (voir"], "a reservoir"),
        (["COVID-) Tj T* (19"], "COVID-19"),
        (["a by-law, a by-) Tj T* (law"], "a by-law, a by-law"),
        (["holds 10) Tj /F1 8 Tf 4 Ts (6"], "holds 10^6"),
        (["holds 10) Tj /F1 8 Tf 4 Ts (-12"], "holds 10^-12"),
        (["CO) Tj /F1 8 Tf -2 Ts (2"], "CO_2"),
        (["page 1) Tj /F1 8 Tf (0"], "page 10"),
        (["One.", SCAN], "One.\n\n[Page 2 is a picture, whose text cannot be read.]"),
        ([SCAN], ""),
    ],
)
def test_pdf(pages, text):
    assert read(pdf(*pages), "pdf") == text


def test_word():
    raised = '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>6</w:t></w:r>'
    cells = "".join(f"<w:tc><w:p><w:r><w:t>{n}</w:t></w:r></w:p></w:tc>" for n in (52, 55))
    body = f"<w:p><w:r><w:t>10</w:t></w:r>{raised}</w:p><w:tbl><w:tr>{cells}</w:tr></w:tbl>"
    assert read(docx(body), "docx") == "10^6\n52 | 55"


async def test_a_long_pdf_and_a_deep_page_are_read_to_their_ends():
    extractor, long = Extractor(), pdf(*[") Tj T* (".join(["word " * 20] * 15)] * 300, "The end.")
    first, second = [await extractor.page(long, "", URL, None, part) for part in (1, 2)]
    deep = await extractor.page(b"<div>" * 3000 + b"The end.", "text/html", URL, None, 1)
    await extractor.close()
    assert (first.has_more, second.has_more, deep.text) == (True, False, "The end.")
    assert (first.text + second.text).split() == [*["word"] * 90_000, "The", "end."]
