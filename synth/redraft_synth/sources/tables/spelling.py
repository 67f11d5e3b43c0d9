"""Gives numbers, dates and booleans one spelling, however they were saved. Other text stays."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING

import pandas as pd

from redraft_core.base.rows import InvalidTable, excerpt
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.reading import Cells

if TYPE_CHECKING:
    Texts = pd.Series[str]

MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_CURRENCY = "[$€£¥₹]"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPING = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_SIGN = "[-+\N{MINUS SIGN}\N{EN DASH}]"
_PLAIN = r"0|-?(?:[1-9]\d*(?:\.\d*[1-9])?|0\.0{0,3}[1-9](?:\d*[1-9])?)"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{thousands}]\d\d)*[{thousands}{_GROUPING}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?"
    amount = rf"(?:{_CURRENCY}[{_SPACES}]?{_SIGN}?)?{digits}(?:[{_SPACES}]?(?:{_CURRENCY}|%))?"
    return rf"(?:{_SIGN}?{amount}|\({amount}\)|{amount}-)"


_NUMBERS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_DATE = r"(?:\d{1,4}[-/. ]+\w{1,9}|[A-Za-z]{3,9} \d\d?,?)[-/. ]+\d{1,4}(?:[ T]\d\d?:[\d:.]+.{0,6})?"
_DAY_FIRST = "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"
_MONTH_FIRST = "%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", *_DAY_FIRST, *_MONTH_FIRST),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"


def respell(cells: Cells, options: TableOptions) -> pd.DataFrame:
    distinct = {name: _narrow(cells.frame[name].drop_duplicates()) for name in cells.frame.columns}
    readings = {name: fits for name, texts in distinct.items() if (fits := _readings(texts))}
    marks = {mark for fits in readings.values() for mark in _proven_marks(fits)}
    columns = {}
    for name, texts in distinct.items():
        if name in readings:
            spelled = _numbers(cells, texts, readings[name], options.decimal, marks)
        elif texts.str.lower().isin(["true", "false", "", *map(str.lower, MISSING)]).all():
            spelled = texts.mask(texts.isin(MISSING), "").str.capitalize()
        else:
            spelled = _dates(cells, texts, options.dates).str.normalize("NFC")
        columns[name] = spelled.array.take(cells.frame[name].factorize()[0])
    return pd.DataFrame(columns, cells.frame.index)


def _narrow(texts: "Texts") -> "Texts":
    """With ASCII in place of the full-width numbers that East Asian keyboards type."""
    wide = texts.str.fullmatch("[-+.,\uff0b-\uff19]+")
    return texts.mask(wide, texts[wide].str.normalize("NFKC"))


def _readings(texts: "Texts") -> "dict[str, pd.Series[bool]]":
    """Which cells are numbers under each decimal mark. Nothing for text, or codes such as 007."""
    fits = {mark: texts.str.fullmatch(pattern) for mark, pattern in _NUMBERS.items()}
    count = (fits["point"] | fits["comma"]).sum()
    is_text = not count or count < 0.9 * texts.str.contains(r"\d").sum()
    return {} if is_text or texts.str.fullmatch(r"0\d+").any() else fits


def _proven_marks(fits: "dict[str, pd.Series[bool]]") -> set[str]:
    both = fits["point"] & fits["comma"]
    return {mark for mark in fits if (fits[mark] & ~both).any()}


def _numbers(
    cells: Cells,
    texts: "Texts",
    fits: "dict[str, pd.Series[bool]]",
    option: str | None,
    table_marks: set[str],
) -> "Texts":
    unclear = texts[fits["point"] & fits["comma"] & texts.str.contains("[.,]")]
    own, has_comma = _proven_marks(fits), unclear.str.contains(",").any()
    marks = own or table_marks or (set() if has_comma or cells.delimiter == ";" else {"point"})
    if option and (has_comma or own != {"point"}):
        marks = {option}
    elif has_comma and not cells.delimiter and marks == {"point"}:
        marks = set()  # Stored numbers say nothing about the text among them.
    if len(marks) != 1 and not unclear.empty:
        raise InvalidTable(
            f"{cells.place(unclear.index[0])} has {excerpt(unclear.iloc[0])} under {texts.name!r}, "
            "whose mark may be for decimals or thousands. Pass --decimal point or --decimal comma"
        )
    is_number = fits["point"] | fits["comma"]
    if texts[is_number].str.contains(_CURRENCY).any():
        currencies = texts[is_number].str.extract(f"({_CURRENCY})", expand=False)
        if currencies.nunique() > 1:
            return texts
    with_comma = fits["comma"] & (~fits["point"] | (marks == {"comma"}))
    spelled = texts.mask(texts.isin(MISSING), "")
    spelled = spelled.mask(with_comma, texts.str.replace(".", "").str.replace(",", "."))
    odd = is_number & ~(spelled.str.fullmatch(_PLAIN) & (spelled.str.len() < 16))
    return spelled.mask(odd, spelled[odd].map(_plain).astype("str"))


def _plain(text: str) -> str:
    try:
        number = float(text)
    except ValueError:
        digits = re.sub(r"^\D*?(?=[\d.])|\D+$|[^\d.eE+-]", "", text)
        sign = -1 if re.search(r"^\D*[-(\u2212\u2013]|-$", text) else 1
        number = float(Decimal(digits).scaleb(-2 * ("%" in text)) * sign)
    if text.lstrip("-").isdigit() and number:
        return text  # Long ids have more digits than a float.
    # Spreadsheets keep 15 digits, and some libraries round to 16 before that.
    return f"{float(f'{number:.16g}') + 0.0:.15g}"


def _dates(cells: Cells, texts: "Texts", order: str | None) -> "Texts":
    dated = texts[texts.str.fullmatch(_DATE)]
    if dated.empty:
        return texts
    readings: dict[str, pd.Series[pd.Timestamp]] = {}
    ruled_out = {"day-first": _MONTH_FIRST, "month-first": _DAY_FIRST}.get(order or "", ())
    for day in (day for day in _DAYS if day not in ruled_out):
        if (times := _parse(dated.iloc[:1], day)) is not None:
            times = _parse(dated, day)
        if times is not None and not any(times.equals(other) for other in readings.values()):
            readings[day] = times
    if not readings:
        return texts
    times, *others = readings.values()
    if others:
        unclear = dated[times != others[0]]
        raise InvalidTable(
            f"{cells.place(unclear.index[0])} has {excerpt(unclear.iloc[0])} under {texts.name!r}, "
            "where the day or the month may be first. Pass --dates day-first or --dates month-first"
        )
    spelled = texts.mask(texts.isin(MISSING), "")
    spelled.loc[times.index] = times.astype("str")
    return spelled


def _parse(texts: "Texts", day: str) -> "pd.Series[pd.Timestamp] | None":
    """All of `texts` as times on days of that format, if they are."""
    formats = [day + time for time in _TIMES]
    if day == _DAYS[0] and texts.str.match(r"\d{4}-").all():
        formats = ["ISO8601"]
    parts = []
    for form in formats:
        with suppress(ValueError):  # Mixed time zones.
            parts.append(pd.to_datetime(texts, format=form, errors="coerce").dropna())
            texts = texts.drop(parts[-1].index)
    return pd.concat(parts).sort_index() if texts.empty else None
