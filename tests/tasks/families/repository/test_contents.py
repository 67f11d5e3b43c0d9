"""What becomes of each file of a folder."""

from pathlib import Path

import pytest

from redraft_tasks.families.repository.files import contents
from redraft_tasks.families.repository.files.commands import words_of
from redraft_tasks.families.repository.files.copies import WorkingCopy, list_folder
from redraft_tasks.families.repository.files.git import Git
from redraft_tasks.families.repository.files.protection import Protection
from redraft_tasks.families.repository.files.snapshot import take_snapshot
from redraft_tasks.families.repository.stored import Spec
from support import write_files

CODE = {"lib.py", "src/core.c", "pkg/latest.py", "params.json"}
OTHERS = {"pkg/timing.py", "go.sh", "Makefile", "sizes/small.txt"}
ALWAYS_KEPT = {"api_test/main.c", "pkg/lib_test.go", "pyproject.toml", "rows.csv", "bench.c"}


def snapshot_of(files, run="true", **options):
    home = write_files(Path("project").absolute(), files)
    spec = Spec(folder=str(home), run=run, metric="m", is_lower_better=True, **options)
    snapshot = take_snapshot(spec, contents.Contents(spec, Git(), Path("out")), Path("files"))
    copied = {str(p.relative_to("files")) for p in Path("files").rglob("*") if p.is_file()}
    return snapshot, copied, Protection(spec, snapshot, copied, words_of(run))


@pytest.mark.parametrize(
    ("run", "edit", "editable"),
    [
        ("python -m pkg.timing", (), CODE | OTHERS - {"pkg/timing.py"}),
        ("cd pkg && python ./timing.py ../sizes", (), CODE | {"go.sh", "Makefile"}),
        ("make -C src && sh go.sh", (), CODE | {"sizes/small.txt"}),
        ("cc src/*.c", (), CODE | OTHERS - {"pkg/timing.py"}),
        ("python pkg/timing.py", ("*.py",), {"lib.py", "pkg/latest.py"}),
        ("python pkg/timing.py", ("pkg/timing.py", "src"), {"pkg/timing.py", "src/core.c"}),
    ],
)
def test_what_may_change(run, edit, editable):
    files = dict.fromkeys(CODE | OTHERS | ALWAYS_KEPT, "")
    files["go.sh"] = "# Uses lib.py\ncc src/core.c && python pkg/timing.py\n"
    files["pkg/timing.py"] = "print('m:', 1)"
    _, copied, protection = snapshot_of(files, run, edit=edit)
    assert set(filter(protection.may_change, copied)) == editable
    assert not any(map(protection.may_change, ["statistics.py", "json/__init__.py", "test_x.py"]))


@pytest.mark.parametrize(
    ("run", "measure"),
    [
        ("make judged", {"check.py", "show.c"}),
        ("npm run -s fast", {"verify.js", "show.c"}),
        ("python go.py", {"go.py", "metrics.py", "show.c"}),
    ],
)
def test_the_measure_is_followed_through_scripts(run, measure):
    files = dict.fromkeys(["check.py", "verify.js", "metrics.py", "lib.c"], "")
    files["Makefile"] = "all: lib.c\n\tcc lib.c\njudged: first\nfirst:\n\t@python check.py\n"
    files["package.json"] = '{"scripts": {"fast": "node verify.js", "other": "python check.py"}}'
    files |= {"show.c": 'printf("m: %d", n);', "go.py": "import metrics, numpy as np"}
    _, copied, protection = snapshot_of(files, run)
    kept = {name for name in copied - {"Makefile", "package.json"} if protection.is_measure(name)}
    assert kept == measure
    assert protection.may_change("numpy.py") == ("go.py" not in measure)


def test_keys_are_told_from_code_about_keys():
    keys = [".env-prod", "token.txt", "openai_key.txt", "client_secret_1.json", "a.tfvars"]
    keys += ["config.local.yaml", "secrets.py"]
    keys += [".htpasswd", ".s3cfg", ".boto", ".my.cnf", "auth.json", "kubeconfig", "rclone.conf"]
    code = ["app/credentials/token.py", "tokenizer.json", ".env.example", "keyboard.txt"]
    files = dict.fromkeys([*keys, *code], "") | {".gitignore": "*.yaml\nsecrets.py\n"}
    assert snapshot_of(files)[1] == {*code, ".gitignore"}


def test_large_and_ignored_things_are_not_copied(monkeypatch, tmp_path):
    monkeypatch.setattr(contents, "LARGE_FILE_BYTES", 100)
    monkeypatch.setattr(contents, "LARGE_FOLDER_FILES", 2)
    small = ["a.py", "notes.log", "build/a.o", "cache/x", "__pycache__/a.pyc", "mine.txt"]
    files = dict.fromkeys([*small, "images/1", "images/2", "images/3", ".env/pyvenv.cfg"], "")
    files |= {"weights": "x" * 101, ".gitignore": "build\ncache/\n*.log\n"}
    write_files(tmp_path, {"disk/rows.csv": "", "project/a.py": ""})
    (tmp_path / "project/far").symlink_to(tmp_path / "disk")
    (tmp_path / "project/up").symlink_to(tmp_path)
    snapshot, copied, protection = snapshot_of(files, leave_out=("*.txt",))
    assert copied == {"a.py", "notes.log", ".gitignore"}
    assert snapshot.read_only == [".env", "cache", "far", "images", "weights"]
    assert (snapshot.left_out, snapshot.emptied) == (["mine.txt", "up"], ["build"])
    assert list(filter(protection.may_change, copied)) == ["a.py"]


def test_a_copy_is_put_back_whatever_was_done_to_it(tmp_path):
    original = write_files(tmp_path / "original", {"a": "1", "b/c": "2", "d": "3", "e": "4"})
    outside = write_files(tmp_path / "outside", {"c": "mine"})
    copy = WorkingCopy(original, list_folder(original), folder := tmp_path / "copy")
    copy.restore()
    (folder / "b").rename(folder / "moved")
    (folder / "b").symlink_to(outside)
    (folder / "a").unlink()
    write_files(folder, {"a/inner": "", "d": "3"})
    (folder / "e").chmod(0o755)
    assert list(copy.changes()) == ["a", "a/inner", "b", "b/c", "e", "moved/c"]
    copy.restore()
    assert list_folder(folder).keys() == list_folder(original).keys()
    assert not copy.changes()
    assert (outside / "c").read_text() == "mine"
