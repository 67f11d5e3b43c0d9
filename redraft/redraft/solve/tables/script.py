"""Writes a candidate as a script that needs no Redraft, and predicts with it in the sandbox."""

import io
import re
from pathlib import Path

import pandas as pd

from redraft.solve.tables.reading import NewRows, Table
from redraft_core.base.errors import Failure
from redraft_core.base.files import write_whole
from redraft_synth.sources.tables.tasks import limits_for
from redraft_tasks.families.ml.folder import Spec
from redraft_tasks.families.ml.runner import IN_SANDBOX, Runner

SOLUTION, TRAIN, NEW, PREDICTIONS = "solution.py", "train.csv", "new.csv", "predictions.csv"
LONGER = 5
"""The last fit has twice the rows of a round's, and time may grow with their square."""
_PARTS = (
    IN_SANDBOX,
    *map(Path(__file__).with_name, ("forms.py", "alone.py")),
)
_HEAD = '''"""Fits the model in CODE to the train.csv beside this file, and predicts new rows.

    python {name} [NEW.csv] [--train FILE] [--output predictions.csv]

It needs pandas, scikit-learn and whatever CODE imports. Read CODE first: it runs with your rights.
"""

# np, pd and scikit-learn's estimators are imported for it.
CODE = {code}

TASK = {task}

# The rest reads the files and calls CODE.
'''


def script_of(name: str, code: str, table: Table, new: NewRows | None, spec: Spec) -> str:
    features = list(table.examples.features.columns)
    task = {
        "target": table.target,
        "labels": table.spellings,
        "probabilities": spec.wants_probabilities,
        "features": features,
        "identifying": [name for name in features if new and name in new.identifying],
        "row": spec.id_column,
    }
    shown = "{\n" + "".join(f"    {key!r}: {value!r},\n" for key, value in task.items()) + "}"
    head = _HEAD.format(name=name, code=_literal(code), task=shown)
    # Without their docstrings and their imports of each other.
    parts = (
        re.sub(r'\A"""(?s:.*?)"""\n|(?m:^from redraft.*\n)', "", p.read_text()) for p in _PARTS
    )
    return "\n".join([head, *parts, '\nif __name__ == "__main__":\n    main(CODE, TASK)\n'])


def _literal(code: str) -> str:
    """Readable where that is exact."""
    if not re.search(r"[\0\r]", code):
        for quotes in ("'''", '"""'):
            if quotes not in code:
                return f"r{quotes}\n{code}\n{quotes}"
    return "(\n" + "".join(f"    {line!r}\n" for line in code.splitlines(keepends=True)) + ")"


def data_files(table: Table, new: NewRows | None) -> dict[str, bytes]:
    """What the script reads, with numbers and dates in one spelling."""
    examples = table.examples
    labels = examples.labels.map(table.spellings) if examples.classes else examples.labels
    tables = {TRAIN: examples.features.join(labels.rename(table.target))}
    if new:
        own = [name for name in new.identifying.columns if name not in new.features]
        tables[NEW] = new.identifying[own].join(new.features)
    return {name: each.to_csv(index=False).encode() for name, each in tables.items()}


def write_all(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        write_whole(folder / name, data)


async def predictions_of(
    runner: Runner, script: str, table: Table, new: NewRows, spec: Spec
) -> bytes:
    """Raises Failure if the agent's code does."""
    files = {SOLUTION: script.encode(), **data_files(table, new)}
    limits = limits_for(2 * sum(map(len, files.values())))
    more = {"seconds": LONGER * limits.seconds, "memory_mib": 2 * limits.memory_mib}
    attempt = await runner.run_script(SOLUTION, files, limits.model_copy(update=more), PREDICTIONS)
    if attempt.error:
        raise Failure("model", attempt.error)
    labels = list(table.spellings.values())
    chances = [f"{table.target}_{label}" for label in labels if spec.wants_probabilities]
    # The file comes from the sandbox, so only checked predictions are taken from it.
    try:
        made = pd.read_csv(io.StringIO(attempt.submission), dtype=str, na_filter=False)
        made = made[[table.target, *chances]].set_axis(new.identifying.index)
        made[chances if labels else [table.target]].astype(float)
        if labels and not made[table.target].isin(labels).all():
            raise ValueError
    except (ValueError, KeyError):
        raise Failure("model", "It did not give each row one prediction.") from None
    shown = new.identifying.drop(columns=chances, errors="ignore")
    return shown.join(made).to_csv(index=False).encode()
