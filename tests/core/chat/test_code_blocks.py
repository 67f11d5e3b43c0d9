import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.chat.code_blocks import find_program


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("```python\na\n```\nthen\n```\nb\n```\nDone.", "b"),
        ("1. Run:\r\n   ```py\r\n   if a:\r\n       b\r\n   ```", "if a:\n    b"),
        ('````\ns = """\n```\n"""\n````', 's = """\n```\n"""'),
        ("~~~\na\n~~~", "a"),
        ("Use ```x``` inline.", None),
        ("```\nearly\n```\n```python\ncut of", None),
        ("```\n \n```", None),
        ("Here it is: ```python\na\n```", "a"),
        ("```python\na\nb```\nDone.", "a\nb"),
        ("Close it with ```\n```python\na\n```", "a"),
    ],
)
def test_the_candidate_is_the_last_closed_block(reply, code):
    assert find_program(reply) == code


@given(st.text(st.characters(exclude_characters="`~")), st.from_regex(r"\w[\w =]*", fullmatch=True))
def test_no_prose_hides_a_block(prose, code):
    assert find_program(f"{prose}\n```python\n{code}\n```\n{prose}") == code


PROGRAMS = {
    (".py", ""): ("python", "import throws\nthrows.write(len)"),
    (".py", "def fit_predict"): ("py", "def fit_predict(a, b, c):\n    return b"),
    (".cpp", r"\bmain\s*\("): ("cpp", "int main() {}"),
}


@pytest.mark.parametrize(("suffix", "mark"), PROGRAMS)
@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize(
    "after",
    [
        "```sh\npython solution.py\n```",
        "```\npython solution.py\n```",
        "```\n$ g++ -O2 solution.cpp\n```",
        "```text\nIn function 'int main()':\n```",
        "```\nRMSE: 0.93\n```",
        "```\n3\n1 2 3\n```",
        "```csv\nid,distance\n1,2\n```",
        '```json\n{"score": 1}\n```',
        "```\n```",
        "```python\n\n```",
        "```bash\npython solution.py",
        "```",
    ],
)
def test_commands_logs_and_samples_do_not_displace_the_program(suffix, mark, is_labelled, after):
    label, code = PROGRAMS[suffix, mark]
    reply = f"```{label * is_labelled}\n{code}\n```\nThen:\n{after}"
    assert find_program(reply, suffix, mark) == code


def test_a_call_of_the_program_does_not_displace_it_and_a_second_version_does():
    first, second, call = "def f():\n    return 1", "def f():\n    return 2", "print(f())"
    reply = "".join(f"```python\n{code}\n```\n" for code in (first, second, call))
    assert find_program(reply, ".py", "def f") == second


def test_a_shell_script_can_be_the_program():
    assert find_program("```bash\nsort in\n```\n```text\na\n```", ".sh") == "sort in"


START = "def f():\n    return 0"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (f"The start is\n```python\n{START}\n```\nTo improve on it, we", None),
        ("```python\ndef f():\n  return 0\n```\nTo improve on it, we", None),
        ("```python\nimport os\n```\nWith that, we", None),
        ("```python\ndef f(): ...\n```\nIn full:", None),
        ("```python\ndef f(): ...\n```\nIn full\n```", None),
        ("```python\ndef f(): ...\n```\nIn full\n```python\ndef f():\n    ret", None),
        ("```python\ndef f(): return 1\n```\nThis works because", "def f(): return 1"),
        ("```python\ndef f(): return 1\n```\n```sh\npython sol", "def f(): return 1"),
    ],
)
def test_a_reply_that_is_cut_off_hands_in_only_a_new_program_that_ended(reply, code):
    assert find_program(reply, ".py", "def f", True, [f"Start from:\n{START}\n"]) == code


SCRIPT = """import throws

rows = throws.read("train.csv")
throws.write(lambda row: rows[0]["speed"] ** 2 / 9.81)"""


@pytest.mark.parametrize(
    "after",
    [
        "```python\nprint(open('predictions.csv').read()[:100])\n```",
        "```python\nfrom solution import solve; solve()\n```",
        "```python\n>>> solve()\n```",
        "```python\npython solution.py\n```",
        "```python\n# Output: 1\n```",
        "```\nscore=0.93\n```",
        "```\nRMSE 0.58",
    ],
)
def test_a_snippet_does_not_displace_a_program_that_has_no_mark(after):
    assert find_program(f"```python\n{SCRIPT}\n```\nThen:\n{after}", ".py") == SCRIPT


def test_a_short_program_counts_after_a_quotation_of_a_long_one():
    reply = f"```python\n{SCRIPT}\n```\nbecomes\n```python\nimport throws\n```"
    assert find_program(reply, ".py", seen=[SCRIPT]) == "import throws"


def test_a_quotation_with_a_comment_is_still_one():
    reply = f"The bug:\n```python\n{START}  # wrong\n```\nI will replace it by a forest, which"
    assert find_program(reply, ".py", "def f", True, [START]) is None


def test_a_block_that_closes_on_its_last_line_ends_before_the_next():
    assert find_program("```python\na = 1```\nRun:\n```sh\nls\n```", ".py") == "a = 1"
