"""A rule-based stand-in for a teacher model. It reads the messages and nothing else.

On a table it opens with the usual baseline, adds one cleaning step for each fault that the feedback
shows, and tries another estimator when there is none. On a built-in problem it hands in the
template's solutions in turn. For tool tasks, see `policy.py` and `analyzer.py`.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Reply, Request
from redraft_core.loop.task import Task
from redraft_core.models.settings import RULE_BASED
from redraft_synth.rollouts import analyzer, policy
from redraft_synth.sources.problems.templates import TEMPLATES, ProblemTemplate
from redraft_tasks.families.problems.task import SOLUTION
from redraft_tasks.registry import family_named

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
    Repair(r"(range|'): -999 ", "-999 is a placeholder.", "X = X.replace(-999, np.nan)"),
)
CLASSIFIERS = ("LogisticRegression", "RandomForestClassifier", "SVC", "KNeighborsClassifier")
REGRESSORS = ("Ridge", "RandomForestRegressor", "GradientBoostingRegressor", "KNeighborsRegressor")
_FUNCTION = """def fit_predict(X_train, y_train, X_test):
    X, y = pd.concat([X_train, X_test], ignore_index=True), y_train
    {}
    return model.fit(X.loc[y.index], y).predict(X.tail(len(X_test)))"""


def can_teach(task: Task, model: str = RULE_BASED) -> bool:
    if policy.environment_of(task.tools):
        return True
    rules = family_named(task.info.family).training
    is_table = rules and rules.is_tabular
    is_known = is_table or analyzer.is_question(task.brief) or template_of(task.brief)
    return bool(is_known) and model == RULE_BASED


def template_of(brief: str) -> ProblemTemplate | None:
    return next((template for template in TEMPLATES.values() if template.title in brief), None)


@dataclass
class RuleBasedTeacher:
    model: str = RULE_BASED

    async def answer(self, request: Request) -> Reply:
        if builtin := policy.environment_of(request.tools):
            return policy.act(self.model, builtin, request.messages)
        brief, *later = (m.content for m in request.messages if m.role in ("user", "tool"))
        if analyzer.is_question(brief):
            return analyzer.analyze(brief)
        seen = [text for text in later if "Rounds left" in text and "Your budget" not in text]
        if template := template_of(brief):
            return _solve_problem(template, len(seen), request)
        return _model_a_table(brief, seen, request)


def _solve_problem(template: ProblemTemplate, step: int, request: Request) -> Reply:
    if step >= len(template.solutions) and request.tools:
        return _calling("I know no better approach.", request, finish={})
    solution = template.solutions[min(step, len(template.solutions) - 1)]
    if request.tools:
        written = {"path": SOLUTION, "content": solution.source}
        return _calling(solution.thought, request, write_file=written, submit={})
    text = f"{solution.thought}\n```cpp\n{solution.source.rstrip()}\n```"
    return Reply(Message("assistant", text))


def _model_a_table(brief: str, seen: Sequence[str], request: Request) -> Reply:
    is_regression = "Regression" in brief or "DummyRegressor" in brief
    estimators = REGRESSORS if is_regression else CLASSIFIERS
    repairs: list[Repair] = []
    tried, thought = 0, "I will start with a linear model."
    for feedback in seen:
        # A placeholder raises no error, so it is looked for once there is a score.
        shown = feedback + brief if feedback.startswith("Validation score") else feedback
        repair = next((r for r in REPAIRS if re.search(r.symptom, shown)), None)
        if repair and repair not in repairs:
            repairs.append(repair)
            thought = repair.diagnosis
        else:
            tried += 1
            thought = "I will try another model."
    if tried >= len(estimators) and request.tools:
        return _calling("I have no other model to try.", request, finish={})
    estimator = estimators[tried % len(estimators)]
    pipeline = f"model = make_pipeline(SimpleImputer(), StandardScaler(), {estimator}())"
    lines = [*(repair.code for repair in repairs), pipeline]
    code = _FUNCTION.format("\n    ".join(lines)) if "fit_predict" in brief else "\n".join(lines)
    if "predict_proba" in brief:
        code = code.replace(".predict(", ".predict_proba(")
    if request.tools:
        return _calling(thought, request, submit={"code": code})
    return Reply(Message("assistant", f"{thought}\n```python\n{code}\n```"))


def _calling(thought: str, request: Request, **tools: dict[str, str]) -> Reply:
    calls = tuple(
        ToolCall(f"call_{number}", tool, json.dumps(arguments))
        for number, (tool, arguments) in enumerate(tools.items(), len(request.messages))
    )
    return Reply(Message("assistant", reasoning=thought, tool_calls=calls))
