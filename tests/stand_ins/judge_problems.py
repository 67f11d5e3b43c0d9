"""One invented problem, to double a number, as an ICPC package and as a CodeContests row."""

from pathlib import Path

from coding import cpp
from support import write_files

STATEMENT = "Read an integer n, and print twice n."
DOUBLER = cpp('long n; scanf("%ld", &n); printf("%ld\\n", 2 * n);')
SAMPLE, SECRET = 1, range(2, 8)


def write_package(folder, settings="", files=None):
    """`settings` are added to problem.yaml. In `files`, None leaves a file out."""
    package = {
        "problem.yaml": "name: Twice\nauthor: Ada\nsource: Spring Cup\nlicense: cc0\n" + settings,
        "problem_statement/problem.en.tex": f"\\problemname{{Twice}}\n{STATEMENT}\n",
        ".timelimit": "1\n",
        "submissions/accepted/twice.cpp": DOUBLER,
    }
    for n in (SAMPLE, *SECRET):
        name = f"data/{'sample' if n == SAMPLE else 'secret'}/{n}"
        package |= {f"{name}.in": f"{n}\n", f"{name}.ans": f"{2 * n}\n"}
    package |= files or {}
    return write_files(Path(folder), {k: text for k, text in package.items() if text is not None})


def contest_tests(numbers):
    return {"input": [f"{n}\n" for n in numbers], "output": [f"{2 * n}\n" for n in numbers]}


def contest_row(**changes):
    """In Hugging Face's layout."""
    return {
        "name": "7_A. Twice",
        "description": STATEMENT,
        "public_tests": contest_tests([SAMPLE]),
        "private_tests": contest_tests(SECRET[:4]),
        "generated_tests": contest_tests(SECRET[4:]),
        "source": 2,
        "solutions": {"language": [3, 2], "solution": ["print(2 * int(input()))", DOUBLER]},
        "time_limit": {"seconds": 1, "nanos": 0},
        "memory_limit_bytes": 256_000_000,
        "input_file": "",
        "output_file": "",
    } | changes
