"""What counts as a quotation, and as a source."""

import json

import pytest

from redraft_tasks.families.research.answers import Answer
from redraft_tasks.families.research.asking.evidence import Source, checked
from redraft_tasks.families.research.asking.quotations import PageText
from redraft_tasks.web.documents import Page

TEXT = PageText(
    "The Grey Petrel\nwas built in 1962^[3] at [Marrowgate](../wiki/Yard_(old)),"
    " in Anner\u2019s mouth."
    " It is not still in use. It draws 2.5 m, at -4 degrees, and 17% is oak."
    " It sailed 1961\u20131964."
    " The fare is ~~40~~ 30. The café shut.\n| Tern | Ulvay | 1988 |\n灯塔建于1902年。"
    + " More follows." * 40
    + " The end came."
)
BUILT = "The Grey Petrel was built in 1962 at Marrowgate, in Anner\u2019s mouth."
DRAWS = "It draws 2.5 m, at -4 degrees, and 17% is oak."


@pytest.mark.parametrize(
    ("quotation", "passage"),
    [
        ("Grey Petrel was built", BUILT),
        ("the grey petrel WAS built in 1962 at", BUILT),
        ("at **Marrowgate** in Anner's mouth", BUILT),
        ("It is ... still in use", "It is not still in use."),
        ("still in use", "It is not still in use."),
        ('The page says: "17% is oak", so it floats.', DRAWS),
        ("It sailed 1961-1964", "It sailed 1961\u20131964."),
        ("at \u22124 degrees", DRAWS),
        ("The cafe\u0301 shut.", "The café shut."),
        ("Tern, Ulvay, 1988", "| Tern | Ulvay | 1988 |"),
        ("建于1902年", "灯塔建于1902年。"),
    ],
)
def test_a_quotation_is_shown_in_the_pages_own_words(quotation, passage):
    assert TEXT.passage(quotation) == passage


def test_a_quotation_cannot_cut_off_what_reverses_it():
    page = PageText(
        "Safety\nIt is non-toxic in adults. You can't mix it. It is false\nthat it heals."
    )
    assert page.passage("toxic in adults") == "It is non-toxic in adults."
    assert page.passage("You can") == "You can't mix it."
    assert page.passage("it heals") == "It is false that it heals."
    endless = PageText("and so " * 200 + "it heals" + " and so" * 200).passage("it heals")
    assert (endless[:3], endless[-3:], len(endless) < 820) == ("...", "...", True)


@pytest.mark.parametrize(
    "quotation",
    [
        *("built in 1963", "built in 196", "It is still in use", "rey Petrel was", "5 m, at"),
        *("draws 25 m", "draws 2,5 m", "4 degrees", "17 is oak", "The fare is 40", "建于1903年"),
        *("Petrel", "", "...", "% %", "still in use ... The Grey", "The Grey ... end came"),
    ],
)
def test_other_words_or_numbers_are_no_quotation(quotation):
    assert TEXT.passage(quotation) is None


PAGES = {
    "http://a.example/old": Page("https://a.example/new", "The yard closed in 1979."),
    "corpus://my notes.txt#part-2": Page("corpus://my notes.txt#part-2", "Its arms show a heron."),
    "17": Page("17", "A document with a number."),
}
YARD = Source("https://a.example/new", "The yard closed in 1979.")


@pytest.mark.parametrize(
    "evidences",
    [
        [{"evidence": "closed in 1979", "url": "http://a.example/old"}],
        [{"quote": "closed in 1979", "url": "https://www.a.example/new/#top"}] * 2,
        [{"url": "http://a.example/old"}, {"evidence": "closed in 1979"}],
        [{"evidence": "closed in 1979", "url": "corpus://my notes.txt"}],
        {"evidence": "closed in 1979", "url": ["http://a.example/old"]},
        json.dumps([{"evidence": "closed in 1979", "url": "http://a.example/old"}]),
        ["closed in 1979 (http://a.example/old)", None, 3, {"evidence": 3, "url": {}}],
    ],
)
def test_a_source_is_the_page_that_has_the_quotation_however_it_is_cited(evidences):
    answer = checked(Answer("1979", 90, evidences), PAGES)
    assert (answer.evidences, answer.unread, answer.unverified) == ([YARD], [], [])


def test_a_page_that_was_read_stays_a_source_without_the_words_that_it_lacks():
    evidences = [
        {"evidence": "Its arms show a swan.", "url": "my notes.txt"},
        {"evidence": "closed in 1979", "url": "https://a.example/newer"},
        {"url": "17"},
    ]
    answer = checked(Answer("See https://b.example/x.", 90, evidences), PAGES)
    assert answer.evidences == [Source("corpus://my notes.txt", None), YARD, Source("17", None)]
    assert answer.unread == ["https://a.example/newer", "https://b.example/x"]
    assert answer.unread_in_text == ["https://b.example/x"]
    assert answer.unverified == ["Its arms show a swan."]


def test_quotations_within_the_answer_are_checked_too():
    text = 'The "Old Yard" shut: "The yard closed in 1979", and "it was never opened again".'
    answer = checked(Answer(text), PAGES)
    assert answer.evidences == [YARD]
    assert (answer.answer, answer.unverified_in_text) == (text, ["it was never opened again"])
