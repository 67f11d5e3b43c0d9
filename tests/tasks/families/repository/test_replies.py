import pytest

from redraft_core.loop.task import BadCall
from redraft_tasks.families.repository.files.git import Git
from redraft_tasks.families.repository.replies import make_changes
from support import write_files

START = {"src/a.py": "x = 1\nxx = 1\n", "b.py": "y = 1\n"}
CHANGED = {"src/a.py": "x = 2\nxx = 1\n"}
WHOLE = "```python\nx = 2\nxx = 1\n```"
EDIT = "<<<<<<< SEARCH\nx = 1\n=======\nx = 2\n>>>>>>> REPLACE"
HUNK = "@@ -1,9 +1,9 @@\n-x = 1\n+x = 2\n xx = 1\n"


@pytest.fixture(scope="module")
def git():
    return Git()


def files_after(reply, folder, git, only=None):
    assert make_changes(reply, write_files(folder, START), git, only)
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    "reply",
    [
        f"src/a.py\n{WHOLE}",
        f"Faster.\n\n### File: `src/a.py`\n\n{WHOLE}\nRun it:\n```bash\npython b.py\n```",
        f"Here is the new `src/a.py`:\n{WHOLE}",
        f"In src/a.py, change this:\n```\n{EDIT}\n```",
        f"src/a.py\n{EDIT}",
        f"src/a.py\n```diff\n{HUNK}```",
        "src/a.py\n```diff\n-x = 1\n+x = 2\n```",
        f"```diff\n--- a/src/a.py\n+++ b/src/a.py\n{HUNK}```",
        f"```\n--- src/a.py\n+++ src/a.py\n{HUNK}```",
    ],
)
def test_the_forms_of_a_change(reply, tmp_path, git):
    assert files_after(reply, tmp_path, git) == START | CHANGED


def test_a_block_without_a_name_is_the_only_file(tmp_path, git):
    reply = f"Use `math.sqrt`:\n{WHOLE}\nOutput:\n```\nseconds: 1\n```"
    assert files_after(reply, tmp_path, git, "src/a.py") == START | CHANGED


def test_a_diff_keeps_windows_line_ends(tmp_path, git):
    (tmp_path / "a.py").write_bytes(b"x = 1\r\nxx = 1\r\n")
    make_changes(f"```diff\n--- a/a.py\n+++ b/a.py\n{HUNK}```", tmp_path, git, None)
    assert (tmp_path / "a.py").read_bytes() == b"x = 2\r\nxx = 1\r\n"


def test_a_fragment_does_not_replace_a_long_file(tmp_path, git):
    with pytest.raises(BadCall, match="only a part"):
        make_changes(WHOLE, write_files(tmp_path, {"a.py": "x = 1\n" * 100}), git, "a.py")


def test_new_and_deleted_files(tmp_path, git):
    after = files_after("DELETE b.py\nnew/c.py\n```\nz = 1\n```", tmp_path, git)
    assert after == {"src/a.py": START["src/a.py"], "new/c.py": "z = 1\n"}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("b.py\n```diff\n-z = 1\n+z = 2\n```", "occur 0 times"),
        ("b.py\n```\n<<<<<<< SEARCH\ny = 2\n```", "three marks"),
        (WHOLE, "path on the line above"),
        (f"b.py\n{WHOLE}\nsrc/a.py\n```python\nx =", "did not end"),
        (f"../outside.py\n{WHOLE}", "not the path of a plain file"),
        (f"link/outside.py\n{WHOLE}", "not the path of a plain file"),
        (f"```diff\n--- a/b.py\n+++ b/b.py\n{HUNK}```", "does not apply"),
        ("```diff\n--- /dev/null\n+++ b/link/outside.py\n@@ -0,0 +1 @@\n+x\n```", "does not apply"),
    ],
)
def test_a_reply_that_cannot_be_followed(reply, said, tmp_path, git):
    folder = write_files(tmp_path / "project", START)
    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(BadCall, match=said):
        make_changes(reply, folder, git, None)
    assert not (tmp_path / "outside.py").exists()
