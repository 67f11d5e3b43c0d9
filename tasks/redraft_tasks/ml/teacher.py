"""A rule-based stand-in for a teacher model. It reads the messages and nothing else.

It opens with the usual baseline, adds one cleaning step for each fault that the feedback shows,
and tries another estimator when there is none.
"""

import json
import re
from dataclasses import dataclass

from redraft_core.messages import Message, ToolCall
from redraft_core.protocols import Reply, Request

NAME = "rule-based"
LABEL = "rule-based stand-in, not a language model"


@dataclass(frozen=True)
class Repair:
    symptom: str
    diagnosis: str
    code: str


_TEXT = r"could not convert string to float: '"
REPAIRS = (
    Repair(_TEXT + r"\d{4}-\d\d-\d\d", "That is a date.", 'X = X.select_dtypes("number")'),
    Repair(
        _TEXT + r"-?\d+,\d",
        "That is a decimal comma.",
        'X = X.replace(",", ".", regex=True).astype(float)',
    ),
    Repair(
        _TEXT + r"[^']*\d",
        "That number has a unit.",
        'X = X.replace("[^0-9.-]", "", regex=True).astype(float)',
    ),
    Repair(
        _TEXT + r"(\W+|unknown|missing)'",
        "That marks a missing value.",
        'X = X.apply(pd.to_numeric, errors="coerce")',
    ),
    Repair(_TEXT, "That is a category.", "X = pd.get_dummies(X)"),
    Repair("contains infinity", "Some values are infinite.", "X = X.replace(np.inf, np.nan)"),
    Repair("Input (y )?contains NaN", "Some labels are missing.", "y = y.dropna()"),
    Repair("unknown label", "The labels differ in case.", "y = y.str.lower()"),
    Repair(r"range: -999 ", "-999 is a placeholder.", "X = X.replace(-999, np.nan)"),
)
CLASSIFIERS = ("LogisticRegression", "RandomForestClassifier", "SVC", "KNeighborsClassifier")
REGRESSORS = ("Ridge", "RandomForestRegressor", "GradientBoostingRegressor", "KNeighborsRegressor")


class RuleBasedTeacher:
    async def answer(self, request: Request) -> Reply:
        brief, *later = (m.content for m in request.messages if m.role in ("user", "tool"))
        estimators = REGRESSORS if "Regression" in brief else CLASSIFIERS
        repairs: list[Repair] = []
        tried, thought = 0, "I will start with a linear model."
        for feedback in (text for text in later if not text.startswith("Your budget")):
            repair = next((r for r in REPAIRS if re.search(r.symptom, feedback)), None)
            if repair and repair not in repairs:
                repairs.append(repair)
                thought = repair.diagnosis
            else:
                tried += 1
                thought = "I will try another model."
        if tried >= len(estimators) and request.tools:
            return _calling("finish", {}, "I have no other model to try.", request)
        estimator = estimators[tried % len(estimators)]
        pipeline = f"model = make_pipeline(SimpleImputer(), StandardScaler(), {estimator}())"
        code = "\n".join([*(repair.code for repair in repairs), pipeline])
        if request.tools:
            return _calling("submit", {"code": code}, thought, request)
        return Reply(Message("assistant", f"{thought}\n```python\n{code}\n```"))


def _calling(tool: str, arguments: dict[str, str], thought: str, request: Request) -> Reply:
    call = ToolCall(f"call_{len(request.messages)}", tool, json.dumps(arguments))
    return Reply(Message("assistant", reasoning=thought, tool_calls=(call,)))
