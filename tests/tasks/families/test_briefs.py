"""What an agent without tools is told, and what its replies hand in."""

import json
from pathlib import Path

import pytest

from in_process import redraft
from redraft_synth.admission.drafts import write_files as write_draft
from redraft_synth.sources.problems.templates import template_files
from scripted import example, write_scripted
from support import completion, write_files, write_task


def play(endpoint, task, *replies):
    """The brief, the feedback on each reply, and the scores."""

    def respond(body):
        if len(body["messages"]) < 2:
            return completion()
        return replies[min(len(body["messages"]) // 2, len(replies)) - 1]

    endpoint.respond, rounds = respond, len(replies) + 1
    flags = "--model", "m", "--base-url", endpoint.url, "--actions", "reply", "--json"
    out, _ = redraft("eval", task, *flags, "--rounds", rounds, "--calls-per-round", 1)
    brief, *told = (m["content"] for m in endpoint.bodies[-1]["messages"] if m["role"] == "user")
    return brief, told, [point["score"] for point in json.loads(out)["results"][0]["curve"]]


def block(code, language="python", after="", reason="stop"):
    return completion(f"```{language}\n{code}\n```\n{after}", reason)


def test_a_table_is_described_and_its_feedback_names_the_metric_or_the_line(endpoint):
    task = write_task(Path("task"))
    for name in ("train", "test"):
        header, *rows = (file := task / f"prepared/public/{name}.csv").read_text().splitlines()
        more = [f"{row},{'red' if n else ''}" for n, row in enumerate(rows)]
        file.write_text("\n".join([f"{header},the colour", *more]))
    header = "def fit_predict(X_train, y_train, X_test):\n    "
    steps = (
        "model = DummyClassifier()",
        "model.fit(X_train, y_train)",
        "return model.predict(X_test)",
    )
    start = header + "\n    ".join(steps)
    better = "def fit_predict(X, y, test):\n    return SVC().fit(X[['x']], y).predict(test[['x']])"
    brief, told, scores = play(
        endpoint,
        task,
        block(start, after="That is weak, so I would", reason="length"),
        block(start),
        block(f"{header}SVC().fit(X_train, y_train)"),
        block(better, after="```python\nprint(fit_predict(X_train, y_train, X_test))\n```"),
    )
    facts = "20 rows", "'x': 0 to 1", "'the colour': text such as 'red', with 2 missing", start
    for fact in (*facts, "'even', 'odd'", "balanced accuracy", "scikit-learn 1.", "60 s"):
        assert fact in brief
    assert told[0].startswith("Your reply was cut off")
    assert told[1].startswith("Validation score: 0.0 of 100 (balanced accuracy 0.5).")
    assert "'red'\nThat line is: SVC().fit(X_train, y_train)" in told[2]
    assert scores == [0, 0, 0, 100, 100]


def test_a_scripted_task_shows_its_files_and_an_untouched_start_is_not_handed_in(endpoint):
    task = write_scripted("task", {"workspace/.env": "KEY=hidden", "data/blob": "\0\1"})
    start, reference = example("workspace/solution.py"), example("solutions/reference.py")
    brief, told, scores = play(
        endpoint,
        task,
        block(start, after="To do better", reason="length"),
        block(reference, after="Run it:\n```sh\npython solution.py\n```"),
    )
    shown = start, example("workspace/throws.py"), example("data/train.csv").splitlines()[0]
    for fact in (*shown, "data/blob (2 bytes)", "numpy"):
        assert fact.strip() in brief
    assert "hidden" not in brief
    assert told[0].startswith("Your reply was cut off")
    assert scores[:2] == [0, pytest.approx(92.7, abs=0.1)]


def test_a_built_in_problem_says_why_an_answer_is_wrong_and_what_a_valid_one_reached(endpoint):
    write_draft(Path("task"), files := template_files("packing", 0, 0, "easy"))
    wrong = '#include <cstdio>\nint main() { puts("0 0 99999"); }'
    right = block(files["solutions/baseline.cpp"], "cpp", "```\n```")
    _, told, scores = play(endpoint, "task", block(wrong, "cpp"), right)
    assert "too large. Number 3 of the output must be a whole number from 0 to" in told[0]
    assert "The output is valid. It reaches" in told[1]
    assert scores[0] == 0 < scores[1]


def test_a_wide_table_has_a_brief_of_bounded_length(endpoint):
    task = write_task(Path("task"))
    for name in ("train", "test"):
        header, *rows = (task / f"prepared/public/{name}.csv").read_text().splitlines()
        wide = [header + "".join(f",c{n}" for n in range(500)), *(r + ",1" * 500 for r in rows)]
        write_files(task, {f"prepared/public/{name}.csv": "\n".join(wide)})
    brief, _, _ = play(endpoint, task, completion())
    assert "and 401 more" in brief
    assert len(brief) < 3000


def test_a_label_that_only_the_answers_have_is_not_told(endpoint):
    answers = "id,label\n24,even\n25,odd\n26,even\n27,secret\n"
    task = write_files(write_task(Path("task")), {"prepared/private/test.csv": answers})
    assert "one of 'even', 'odd'." in play(endpoint, task, completion())[0]
