"""Reads a column as points in time, in any usual spelling."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from redraft_tasks.leakage.similarity import Array, as_numbers, words_in

LEAST_FILLED, LEAST_IN_ONE_FORM, LONGEST_CYCLE = 0.7, 0.9, 61
_YEARS = {"year", "yr", "jahr", "año", "année", "annee", "anno", "season"}
_UNITS = {"date", "time", "timestamp", "datetime", "period", "quarter", "month", "week", "day"}
_UNITS |= {"hour", "minute", "step", "t", "ts"}
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = rf"(?i:{'|'.join(_MONTHS)})"
_YEAR = r"(?:1[6-9]|20)\d\d"
_PERIODS = (
    rf"(?:FY ?)?(?P<year>{_YEAR})(?:[-/]|[- ]?[QqMmWwH])(?P<part>\d\d?)",
    rf"[QqWwH]?(?P<part>\d\d?)[-/. ](?P<year>{_YEAR})",
    r"FY ?(?P<year>\d\d|\d{4})(?P<part>)",
)
_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|{_YEAR}[-/年]\d|{_MONTH}.*\d\d|\d\d.*{_MONTH}"
_PACKED = rf"{_YEAR}(?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d\d){{0,3}})?"
_EPOCH = r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?"


def is_about_time(name: str) -> bool:
    return bool(set(words_in(name)) & (_YEARS | _UNITS))


def time_columns(table: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """With NaN for a row without a time."""
    for name in table.columns:
        times = _calendar(table[name], name)
        if times is None:
            times = _counter(table[name], name)
        if times is not None and np.isfinite(times).mean() >= LEAST_FILLED:
            yield name, _with_months(table, times) if words_in(name) == ["year"] else times


def read_times(table: pd.DataFrame, name: str) -> Array | None:
    """Of a column that the user says is the time."""
    times = dict(time_columns(table)).get(name)
    if times is None and (times := _calendar(table[name], name)) is None:
        times = as_numbers(table[name])
    return None if times is None else fill_missing_times(times)


def monotonic_share(values: Array) -> float:
    """The share of the changes from row to row that go in the commoner direction."""
    steps = np.diff(values[np.isfinite(values)])
    return float(max((steps > 0).sum(), (steps < 0).sum()) / max(1, np.count_nonzero(steps)))


def fill_missing_times(times: Array) -> Array:
    """With the earliest time, so that such a row is never scored."""
    return np.where(np.isfinite(times), times, np.nanmin(times))


def _calendar(cells: "pd.Series[str]", name: str) -> Array | None:
    some = [text for text in cells.iloc[:: 1 + len(cells) // 50].tolist() if text]

    def are(pattern: str) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, text)) for text in some) > len(some)

    if are(rf"{_YEAR}(?:\.\d+)?") and is_about_time(name):
        return as_numbers(cells)
    if are(_PACKED) or (is_about_time(name) and are(_EPOCH)):
        return as_numbers(cells)
    if "date" in words_in(name) and are(r"\d{5}(?:\.\d+)?"):  # As a spreadsheet counts days.
        return as_numbers(cells)
    for pattern in filter(are, _PERIODS):
        parts = cells.str.extract(f"^{pattern}$").apply(pd.to_numeric, errors="coerce")
        return np.asarray(parts.year + parts.part.fillna(0) / 100, float)
    return _dates(cells) if are(rf"(?=.{{5,45}}$).*?(?:{_DATE}).*") else None


def _dates(cells: "pd.Series[str]") -> Array:
    codes, texts = cells.factorize()[0], cells.drop_duplicates()
    # Alone, Jan-20 would be taken for a day.
    texts = texts.str.replace(rf"^({_MONTH}[a-z]*)[- ']+(\d\d)$", r"1 \1 \2", regex=True)
    texts = texts.str.replace(r"\s*[年月]\s*", "-", regex=True).str.replace("日", "")
    is_day_first = texts.str.match(r"(?:1[3-9]|[23]\d)[-/]\d|\d\d?\.\d").any()
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        if times.notna().mean() < LEAST_IN_ONE_FORM:
            times = pd.to_datetime(
                texts, format="mixed", dayfirst=bool(is_day_first), errors="coerce", utc=True
            )
    since = times.dt.as_unit("us") - pd.Timestamp("1970-01-01", tz="UTC")
    return since.dt.total_seconds().to_numpy(float).take(codes)


def _counter(cells: "pd.Series[str]", name: str) -> Array | None:
    """Numbers named after time, which are neither durations nor cyclic, as hours are."""
    if not is_about_time(name) or (numbers := as_numbers(cells)) is None:
        return None
    steps = np.diff(np.unique(numbers[np.isfinite(numbers)]))
    counts_on = len(steps) > LONGEST_CYCLE and np.isclose(steps, np.median(steps)).mean() > 0.98
    return numbers if counts_on or monotonic_share(numbers) == 1 else None


def _with_months(table: pd.DataFrame, years: Array) -> Array:
    for unit, parts in ("month", 13), ("day", 13 * 32):
        name = next((name for name in table.columns if words_in(name) == [unit]), None)
        if name is None:
            break
        spelled = table[name].str.lower().str[:3].map({m: n for n, m in enumerate(_MONTHS, 1)})
        numbers = pd.to_numeric(table[name], errors="coerce").fillna(spelled).fillna(0)
        years = years + numbers.to_numpy(float) / parts
    return years
