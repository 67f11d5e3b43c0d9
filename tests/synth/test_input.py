"""Whatever a file or a model says, a reader gives a task or a clear refusal, and stays inside."""

import io
import json
import os
import tempfile
import zipfile
from contextlib import chdir, contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from in_process import redraft
from judge_problems import contest_row, write_package
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message, ToolCall
from redraft_synth.admission import drafts
from redraft_synth.admission.drafts import Draft, write_files, written_files
from redraft_synth.admission.making import make_tasks
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.answers import read_answer
from redraft_synth.dataset.commands import activity, reach_for_answers
from redraft_synth.dataset.reviewing import Review
from redraft_synth.dataset.scrubbing import Scrubber
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.reflex.questions import Diagnosis, Label, Rules
from redraft_synth.reflex.recoveries import Correction
from redraft_synth.sources.authoring.repositories import Repository
from redraft_synth.sources.environments.envscaler import envscaler_tasks
from redraft_synth.sources.folders import folder_drafts
from redraft_synth.sources.problems.icpc_settings import PackageSettings
from redraft_synth.sources.problems.judges import problem_drafts
from redraft_synth.sources.tables import reading
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.spelling import respell
from redraft_synth.sources.tables.tasks import table_drafts
from redraft_tasks.admission import TaskRejected
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.settings import RunSettings
from scripted import write_scripted
from support import calls

TEX, ACCEPTED = "problem_statement/problem.en.tex", "submissions/accepted/twice.cpp"
KEY = "sk-proj-" + "aB3d" * 8
TEXTS = st.text(max_size=8) | st.sampled_from(["\ud800", "\0", "1e999", "nan", "../x", "9" * 5000])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)
DAMAGE = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=4)
PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "", "x" * 300, "\0"]), max_size=4)


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


def changes_to(*keys):
    return st.dictionaries(st.sampled_from(keys), VALUES, min_size=1, max_size=2)


def damaged(raw, damage):
    changed = bytearray(raw)
    for place, byte in damage:
        changed[round(place * (len(raw) - 1))] = byte
    return bytes(changed)


def names_in(folder="."):
    return {path.name for path in Path(folder).iterdir()}


@contextmanager
def fresh_folder():
    """For one example. Nothing may appear beside it."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "inner/work").mkdir(parents=True)
        with chdir(Path(home, "inner/work")):
            yield
        assert (names_in(home), names_in(f"{home}/inner")) == ({"inner"}, {"work"})


def made_or_refused(find_drafts):
    """Any other exception fails the test."""
    with suppress(UsageError, TaskRejected):
        for draft in find_drafts():
            write_files(Path("tasks", draft.name), draft.files())
            assert yaml.safe_load(Path("tasks", draft.name, "task.yaml").read_text())["source"]


def problems(path):
    return lambda: problem_drafts(Path(path), 8)


def tables(path):
    return lambda: table_drafts(Path(path), TableOptions(target="y"), 1, 0)


def refusal(find_drafts):
    with pytest.raises((TaskRejected, UsageError)) as caught:
        next(iter(find_drafts())).files()
    return str(caught.value)


@given(
    st.sampled_from([Label, Diagnosis, Rules, Correction, Review]),
    changes_to("success", "first_wrong_turn", "mistake", "rules", "message", "changes").map(
        json.dumps
    )
    | joined("{", "}", '"', "[", ":", '{"success":', "true", '{"a":' * 2000),
)
def test_any_reply_gives_an_answer_or_a_complaint(kind, said):
    answer = read_answer(said, kind)
    assert isinstance(answer, kind | str)
    assert repr(answer).encode()


@given(st.text(st.characters(exclude_characters="{")), st.booleans(), st.text())
def test_the_last_answer_counts_whatever_prose_lies_around_it(prose, success, why):
    draft, last = json.dumps({"success": not success}), json.dumps({"success": success, "why": why})
    said = f'{prose}{draft}{prose}```json\n{last}\n```{prose}{{"other": 1}}'
    assert read_answer(said, Label) == Label(success, why)


@given(changes_to(*PackageSettings.model_fields), changes_to("time_limit", "memory"), st.booleans())
def test_any_problem_yaml(values, limits, is_of_limits):
    with fresh_folder():
        text = json.dumps({"limits": limits} if is_of_limits else values)
        made_or_refused(problems(write_package("twice", files={"problem.yaml": text})))


@given(
    st.sampled_from([TEX, ACCEPTED, ".timelimit", "data/secret/test_group.yaml", "data/1.yaml"]),
    joined(
        *("\\input{", "}", "problem.en", "#include <", ">", "../", "\0", "x" * 300, "%", "\n"),
        *("\\verb|", "{{a}}", "1", ".", "output_validator_args: ", "float_tolerance ", "[", "-"),
    ),
)
def test_any_text_in_a_package(name, text):
    with fresh_folder():
        made_or_refused(problems(write_package("twice", files={name: text})))


def archive_of(folder, members=()):
    with zipfile.ZipFile(raw := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.writestr(zipfile.ZipInfo(str(path)), path.read_bytes(), zipfile.ZIP_DEFLATED)
        for name, target in members:
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o120777 if target else 0o644) << 16
            archive.writestr(member, target)
    return raw.getvalue()


@given(DAMAGE)
def test_any_damage_to_an_archive(damage):
    with fresh_folder():
        Path("a.zip").write_bytes(damaged(archive_of(write_package("twice")), damage))
        made_or_refused(problems("a.zip"))


@given(st.dictionaries(PATHS.map("/".join).filter(bool), PATHS.map("/".join), max_size=3))
@example({"a": "x" * 300})
@example({"\0": ""})
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_no_member_or_link_of_an_archive_leads_out(members):
    with fresh_folder(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(Path.cwd()))
        named = [(f"twice/data/secret/{name}", target) for name, target in members.items()]
        Path("a.zip").write_bytes(archive_of(write_package("twice"), [*named, *members.items()]))
        made_or_refused(problems("a.zip"))
        assert names_in() <= {"twice", "a.zip", "tasks"}


@given(changes_to(*contest_row(), "cf_tags"))
@example({"time_limit": {"seconds": 10**400}})
@example({"memory_limit_bytes": 10**400})
def test_any_row_of_code_contests(changes):
    with fresh_folder():
        Path("a.jsonl").write_text(json.dumps(contest_row(**changes)))
        made_or_refused(problems("a.jsonl"))


@given(DAMAGE)
def test_any_damage_to_code_contests_in_parquet(damage):
    with fresh_folder():
        parquet.write_table(pa.Table.from_pylist([contest_row()]), raw := io.BytesIO())
        Path("a.parquet").write_bytes(damaged(raw.getvalue(), damage))
        made_or_refused(problems("a.parquet"))


ENVIRONMENT = {
    "env_id": "e",
    "env_class_name": "E",
    "env_class_code": "",
    "tools": [{"name": "add", "parameters": {"type": "object"}}],
    "constraints_rules": [],
}
SCENARIO = {"env_id": "e", "task": "Add.", "checklist_with_func": [{"check_func": ""}]}


@given(changes_to(*ENVIRONMENT, *SCENARIO, "init_config", "task_id"))
def test_any_file_of_envscaler(changes):
    with fresh_folder():
        scenario = SCENARIO | {k: v for k, v in changes.items() if k != "env_class_code"}
        Path("a.json").write_text(json.dumps([ENVIRONMENT | changes, scenario]))
        made_or_refused(lambda: [task.draft for task in envscaler_tasks(Path())])


def test_environments_whose_ids_are_spelled_alike_get_folders_of_their_own():
    rows = [row | {"env_id": id} for id in ("a/b", "a.b") for row in (ENVIRONMENT, SCENARIO)]
    Path("a.json").write_text(json.dumps(rows))
    assert [task.draft.name for task in envscaler_tasks(Path())] == ["000-a_b", "001-a_b"]


def table():
    return pd.DataFrame({"x": range(48), "word": ["a", "b", "c"] * 16, "y": [0, 1] * 24})


CELLS = joined(*"0019.,-+e%$() /:'\"\n", "\uff11", "\u0663", "e999", "2024-", "Feb ", "T1:0", "NA")


@settings(max_examples=60)
@given(st.lists(CELLS, min_size=1, max_size=3), st.sampled_from(["word", "y"]))
def test_any_cells_in_a_table(cells, column):
    with fresh_folder():
        table().assign(**{column: (cells * 48)[:48]}).to_csv("t.csv")
        made_or_refused(tables("t.csv"))


@settings(max_examples=60)
@given(st.sampled_from(["csv", "parquet", "xlsx"]), DAMAGE)
def test_any_damage_to_a_table(kind, damage):
    with fresh_folder():
        getattr(table(), "to_excel" if kind == "xlsx" else f"to_{kind}")(path := Path(f"t.{kind}"))
        path.write_bytes(damaged(path.read_bytes(), damage))
        made_or_refused(tables(path))


@settings(max_examples=50)
@given(
    st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=5),
    st.sampled_from(["{}", "${}", "{} €"]),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_a_number_keeps_its_value_in_any_spelling(numbers, form, marks):
    texts = [form.format(f"{n:,.2f}".translate(str.maketrans(",.", marks))) for n in numbers]
    cells = reading.Cells(pd.DataFrame({"x": texts}, dtype="str"), ";")
    assert list(map(Decimal, respell(cells, TableOptions()).x)) == numbers


@given(st.lists(joined("a", "~no-one/", "=", ",", "0.2", "1", "nan", "-", "\0"), max_size=3))
def test_shares_to_mix_in_are_refused_or_leave_room(mix):
    with suppress(UsageError):
        shares = DatasetSettings.parse({"mix": mix}).mix_shares.values()
        assert (all(share > 0 for share in shares), sum(shares) < 1) == (True, True)


@given(joined("ls", "sleep", " ", "'", '"', "\\", "\n", ";", "|", ">", "$(", ")", "#", "\0", "/"))
def test_any_command_is_judged_and_a_program_after_it_is_never_taken_for_waiting(command):
    assert activity(calls(("bash", {"command": command})).message) in ("looks", "waits", "works")
    assert activity(calls(("bash", {"command": f"python a.py; {command}"})).message) == "works"
    assert reach_for_answers(f"{command}\ncat prepared/private/test.csv", None)


@given(st.text(), st.sampled_from("\n\t \"'=:"), st.sampled_from([0, 1]))
def test_a_key_goes_from_any_part_of_a_message(before, gap, cut):
    text = f"{before}{gap}{KEY}{gap}"
    arguments = json.dumps({text: [text]})
    call = ToolCall("1", "bash", arguments[: len(arguments) - cut])
    assert KEY not in repr(Scrubber([], []).message(Message("assistant", text, text, (call,))))


@given(st.dictionaries(PATHS.map("/".join), TEXTS, max_size=3))
def test_no_name_leads_out_of_a_task(files):
    with fresh_folder():
        with suppress(TaskRejected):
            write_files(Path("task"), files)
        assert names_in() == {"task"}


@pytest.mark.parametrize("name", ["", "..", "../a", "a/b", ".partial", "rejected"])
async def test_no_task_takes_a_name_that_is_not_its_own_folder(name):
    with pytest.raises(UsageError, match="No task can be named"):
        await make_tasks([Draft(name, dict)], None, AdmissionSettings(), Path("tasks"))


async def test_two_tasks_of_one_name_are_refused():
    async with TaskResources(RunSettings()) as resources:
        with pytest.raises(UsageError, match="Two tasks are named a"):
            await make_tasks([Draft("a", dict)] * 2, resources, AdmissionSettings(), Path("tasks"))


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2**21)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda path: path.symlink_to(Path("mine").resolve()), "is a link"),
        (lambda path: path.symlink_to(Path.cwd()), "is a link"),
        (lambda path: path.hardlink_to("mine"), "is a link"),
        (os.mkfifo, "cannot be read"),
        (sparse, "may have 1 MiB"),
        (lambda path: path.joinpath(*"a" * drafts.MOST_LEVELS).mkdir(parents=True), "64 levels"),
        (lambda path: path.with_name("\udcff").touch(), "not UTF-8"),
    ],
)
def test_what_a_teacher_wrote_must_be_plain_files_of_a_sane_size(make, said):
    Path("mine").write_text("The user's own.")
    Path("task").mkdir()
    make(Path("task/a"))
    with pytest.raises(TaskRejected, match=said):
        written_files(Path("task"), 1)


@pytest.mark.parametrize(
    "address",
    [
        "https://ada:hunter2@host.invalid/a",
        "HTTPS://hunter2@host.invalid/a",
        "https://host.invalid/a?token=hunter2",
        "ssh://ada:hunter2@host.invalid/a",
        "ada:hunter2@host.invalid:a",
    ],
)
def test_an_address_with_a_key_is_neither_used_nor_repeated(address, monkeypatch):
    monkeypatch.delattr("redraft_synth.sources.authoring.repositories.git")
    with pytest.raises(UsageError, match="may hold no key") as caught:
        Repository(address, Path("copies"))
    assert "hunter2" not in str(caught.value)
    printed = "".join(redraft("synth", "tasks", "--from-repo", address, "--dry-run", status=2))
    assert ("may hold no key" in printed, "hunter2" in printed) == (True, False)


def test_a_teachers_flag_is_refused_where_there_is_no_teacher():
    _, said = redraft("synth", "tasks", "--builtin", "--concurrency", 3, status=2)
    assert "--concurrency goes with --from-repo" in said


@pytest.mark.parametrize("name", ["description.md", "workspace/notes", "data/notes"])
def test_copying_a_task_takes_no_file_that_a_link_leads_out_to(name):
    Path("mine").write_text("The user's own.")
    link = write_scripted("in/task") / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path("mine").resolve())
    assert "leads out of" in refusal(lambda: folder_drafts(Path("in")))


def test_a_copy_holds_data_from_another_disk_and_what_inner_links_lead_to():
    folder = write_scripted("in/task")
    (folder / "data").rename("disk")
    (folder / "data").symlink_to(Path("disk").resolve())
    (folder / "data/again.csv").symlink_to("train.csv")
    (folder / "notes.md").symlink_to("description.md")
    (draft,) = folder_drafts(Path("in"))
    assert {"data/train.csv", "data/again.csv", "notes.md"} <= draft.files().keys()


def test_a_repositorys_links_are_copied_and_never_followed():
    Path("repo").mkdir()
    Path("repo/link").symlink_to(Path("mine").resolve())
    commits = set()
    for text in "one", "two":
        Path("mine").write_text(text)
        repository = Repository("repo", Path(text, "copies"))
        assert (repository.files / "link").is_symlink()
        commits.add(repository.commit)
    assert len(commits) == 1


def test_a_package_may_neither_nest_nor_grow_without_end():
    chain = {f"problem_statement/{n}.tex": f"\\input{{{n + 1}}}" for n in range(70)}
    assert "64 deep" in refusal(problems(write_package("a", files=chain | {TEX: "\\input{0}"})))
    deep = {f"data/secret/{'a/' * 70}1.in": ""}
    folder = write_package("b", files=deep)
    assert "64 deep" in refusal(problems(folder))
    Path("b.zip").write_bytes(archive_of(folder))
    assert "64 deep" in refusal(problems("b.zip"))
    constant, uses = f"constants: {{a: {'x' * 10_000}}}", {TEX: "{{a}}" * 10_000}
    assert "add over 4 MiB" in refusal(problems(write_package("c", constant, uses)))


def test_a_small_file_cannot_unfold_into_a_huge_table():
    long = pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 2**20])
    parquet.write_table(pa.table({"x": long, "y": range(5000)}), "t.parquet", store_schema=False)
    assert "256 MiB" in refusal(tables("t.parquet"))
    Path("t.csv").write_text(",".join(["y", *map(str, range(reading.MOST_COLUMNS))]))
    assert "50,000 columns" in refusal(tables("t.csv"))


def test_a_workbook_that_names_a_far_row_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "LAST_ROW", 100)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A101"] = "y", 1
    book.save("t.xlsx")
    assert "100 rows" in refusal(tables("t.xlsx"))
