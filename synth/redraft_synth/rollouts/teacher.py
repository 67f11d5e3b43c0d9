"""A rule-based stand-in for a teacher model. It reads the messages and nothing else.

On a table it opens with the usual baseline, adds one cleaning step for each fault that the feedback
shows, and tries another estimator when there is none. On a built-in problem it hands in the
template's solutions in turn. A lesson is its plan for the next attempt. It has no randomness, so
all its drafts for a task are the same. For tool tasks, see `policy.py`,
`analyzer.py` and `critic.py`.
"""

import json
import re
from dataclasses import dataclass, field

from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Reply, Request
from redraft_core.loop.calls import FINISH
from redraft_core.loop.task import Task
from redraft_core.models.settings import RULE_BASED
from redraft_synth.rollouts import analyzer, critic, policy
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

# These follow the prompts in `redraft_core/strategies`.
_TRIED, _NOTES = "From here you have already tried", "\n\n# Your notes on earlier attempts\n"
_ASKS_FOR_A_LESSON = re.compile(
    r"(?s)Below are a task, and an attempt.*?\n# The task\n(.*)\n# The attempt\n.*"
    r"^\[(?:user|tool)\] (.*?Rounds left)",
    re.MULTILINE,
)
_LESSON = re.compile(r"(?m)^Your note: (.*)Next comes approach (\d+)\.$")


def can_teach(task: Task, model: str = RULE_BASED) -> bool:
    if policy.environment_of(task.tools):
        return True
    rules = family_named(task.info.family).training
    is_table = rules and rules.is_tabular
    is_question = analyzer.is_question(task.brief) or critic.is_question(task.brief)
    is_known = is_table or is_question or template_of(task.brief)
    return bool(is_known) and model == RULE_BASED


def template_of(brief: str) -> ProblemTemplate | None:
    return next((template for template in TEMPLATES.values() if template.title in brief), None)


@dataclass
class _Plan:
    task: str
    repairs: list[Repair] = field(default_factory=list)
    tried: int = 0
    """How many estimators or solutions are behind it."""
    thought: str = "I will start with a linear model."

    @classmethod
    def of(cls, brief: str) -> "_Plan":
        task, _, notes = brief.partition(_NOTES)
        if not (lessons := _LESSON.findall(notes)):
            return cls(task)
        found, approach = lessons[-1]
        known = (repair for repair in REPAIRS if repair.diagnosis in found)
        repairs = sorted(known, key=lambda repair: found.index(repair.diagnosis))
        return cls(task, repairs, int(approach) - 1, "I will follow my last note.")

    def learn(self, message: str) -> None:
        feedback, *siblings = message.split(_TRIED)
        # A placeholder raises no error, so it is looked for once there is a score.
        shown = feedback + self.task if feedback.startswith("Validation score") else feedback
        repair = next((r for r in REPAIRS if re.search(r.symptom, shown)), None)
        if repair and repair not in self.repairs and not template_of(self.task):
            self.repairs.append(repair)
            self.thought = repair.diagnosis
        else:
            self.tried += 1
            self.thought = "I will try another model."
        self.tried += len(siblings)

    def as_lesson(self) -> str:
        found = (repair.diagnosis for repair in self.repairs)
        return " ".join([*found, f"Next comes approach {self.tried + 1}."])


@dataclass
class RuleBasedTeacher:
    model: str = RULE_BASED

    async def answer(self, request: Request) -> Reply:
        if builtin := policy.environment_of(request.tools):
            return policy.act(self.model, builtin, request.messages)
        brief, *later = (m.content for m in request.messages if m.role in ("user", "tool"))
        if analyzer.is_question(brief):
            return analyzer.analyze(brief)
        if critic.is_question(brief):
            return critic.answer(brief)
        if attempt := _ASKS_FOR_A_LESSON.match(brief):
            plan = _Plan.of(attempt[1])
            plan.learn(attempt[2])
            return Reply(Message("assistant", plan.as_lesson()))
        plan = _Plan.of(brief)
        for text in later:
            # A chain hears of a larger budget in a message of its own, and a tree with feedback.
            if "Rounds left" in text and not text.startswith("Your budget"):
                plan.learn(text)
        if template := template_of(plan.task):
            return _solve_problem(template, plan.tried, request)
        return _model_a_table(plan, request)


def _solve_problem(template: ProblemTemplate, step: int, request: Request) -> Reply:
    if step >= len(template.solutions) and FINISH in request.tools:
        return _calling("I know no better approach.", request, finish={})
    solution = template.solutions[min(step, len(template.solutions) - 1)]
    if request.tools:
        written = {"path": SOLUTION, "content": solution.source}
        return _calling(solution.thought, request, write_file=written, submit={})
    text = f"{solution.thought}\n```cpp\n{solution.source.rstrip()}\n```"
    return Reply(Message("assistant", text))


def _model_a_table(plan: _Plan, request: Request) -> Reply:
    brief, repairs, tried, thought = plan.task, plan.repairs, plan.tried, plan.thought
    is_regression = "Regression" in brief or "DummyRegressor" in brief
    estimators = REGRESSORS if is_regression else CLASSIFIERS
    if tried >= len(estimators) and FINISH in request.tools:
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
