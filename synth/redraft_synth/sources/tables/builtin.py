"""The real tables that scikit-learn and statsmodels ship."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    Data = tuple[pd.DataFrame, pd.Series[Any]]

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@dataclass(frozen=True)
class Table:
    goal: str
    credit: str
    load: Callable[[], "Data"]
    classes: tuple[str, ...] = ()
    """Names for the target's values 0, 1, ... A table without them is a regression."""
    subject: str | None = None
    """A column that is no feature, and whose rows of one value stay in one split."""


def _sklearn(name: str, **options: bool) -> Callable[[], "Data"]:
    def load() -> "Data":
        loader = getattr(importlib.import_module("sklearn.datasets"), f"load_{name}")
        bunch = loader(as_frame=True, **options)
        return bunch.data, bunch.target

    return load


def _statsmodels(name: str, target: str, features: str) -> Callable[[], "Data"]:
    """`target` is an expression over the columns, and `features` lists those that are kept."""

    def load() -> "Data":
        frame = importlib.import_module(f"statsmodels.datasets.{name}").load_pandas().data
        values = frame.eval(target).dropna()
        return frame.loc[values.index, features.split()], values

    return load


def _grunfeld() -> "Data":
    """In percent of each firm's mean, since the sizes alone tell the firm and its investment."""
    table, invest = _statsmodels("grunfeld", "invest", "value capital year firm")()
    amounts = table[["value", "capital"]].assign(invest=invest)
    shares = (100 * amounts / amounts.groupby(table.firm).transform("mean")).round(1)
    return table.assign(value=shares["value"], capital=shares["capital"]), shares["invest"]


def _macrodata() -> "Data":
    """As changes, since the levels tell the date, and so the rate of the quarters around it."""
    levels, rate = _statsmodels("macrodata", "unemp", "realgdp realcons realinv realgovt cpi")()
    growth = (100 * levels.pct_change()).assign(lastgdp=lambda each: each.realgdp.shift())
    return growth[2:].round(3), rate.diff()[2:].round(1)


TABLES = {
    "anes96": Table(
        "Predict a voter's choice in the 1996 US election.",
        "American National Election Studies",
        _statsmodels("anes96", "vote", "popul TVnews selfLR ClinLR DoleLR PID age educ income"),
        ("clinton", "dole"),
    ),
    "breast_cancer": Table(
        "Predict whether a tumour is malignant.",
        "Wolberg, Street and Mangasarian, UCI",
        _sklearn("breast_cancer"),
        ("malignant", "benign"),
    ),
    "diabetes": Table(
        "Predict how far a patient's diabetes advances in a year.",
        "Efron, Hastie, Johnstone and Tibshirani (2004)",
        _sklearn("diabetes", scaled=False),
    ),
    "digits": Table(
        "Predict which digit an image shows.",
        "Alpaydin and Kaynak, UCI",
        _sklearn("digits"),
        _DIGITS,
    ),
    "elnino": Table(
        "Predict the Pacific's surface temperature in September.",
        "NOAA's National Weather Service",
        _statsmodels("elnino", "SEP", "JAN FEB MAR APR MAY JUN JUL"),
    ),
    "fair": Table(
        "Predict whether a survey respondent reports an affair.",
        "Fair (1978)",
        _statsmodels(
            "fair", "affairs > 0", "rate_marriage age yrs_married children religious educ"
        ),
        ("faithful", "affair"),
    ),
    "fertility": Table(
        "Predict a country's fertility rate in 2010.",
        "World Bank",
        _statsmodels("fertility", "`2010`", "1960 1965 1970 1975 1980 1985 1990"),
    ),
    "grunfeld": Table(
        "Predict a firm's yearly investment, in percent of its mean.",
        "Grunfeld (1958), as reconstructed by Kleiber and Zeileis",
        _grunfeld,
        subject="firm",
    ),
    "iris": Table(
        "Predict the species of an iris.",
        "Fisher (1936)",
        _sklearn("iris"),
        ("setosa", "versicolor", "virginica"),
    ),
    "macrodata": Table(
        "Predict a quarter's change in US unemployment.",
        "Federal Reserve Bank of St. Louis and US Bureau of Labor Statistics",
        _macrodata,
    ),
    "modechoice": Table(
        "Predict whether a traveller picks a mode of transport.",
        "Greene and Hensher (1997)",
        _statsmodels("modechoice", "choice", "mode ttme invc invt gc hinc psize"),
        ("passed", "chosen"),
    ),
    "randhie": Table(
        "Predict whether a person sees a doctor more than once a year.",
        "RAND Health Insurance Experiment",
        _statsmodels("randhie", "mdvis > 1", "lncoins idp lpi fmde physlm disea hlthg hlthf hlthp"),
        ("seldom", "often"),
    ),
    "star98": Table(
        "Predict the share of a school district's pupils above the median in maths.",
        "Gill (2000), from California's STAR programme",
        _statsmodels(
            "star98",
            "100 * NABOVE / (NABOVE + NBELOW)",
            "LOWINC PERASIAN PERBLACK PERHISP PERMINTE AVYRSEXP AVSALK PERSPENK PTRATIO PCTAF",
        ),
    ),
    "wine": Table(
        "Predict a wine's cultivar from its chemistry.",
        "Forina and others, UCI",
        _sklearn("wine"),
        ("first", "second", "third"),
    ),
}
