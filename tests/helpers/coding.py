"""C++ problems and made-up competitions for the tests."""

from pathlib import Path

from support import write_files

CHECKER = r"""
#include <cstdio>
int main(int, char** argv) {
  double given, best;
  char word[99] = "";
  FILE* out = fopen(argv[2], "r");
  fscanf(fopen(argv[3], "r"), "%lf", &best);
  if (fscanf(out, "%lf", &given) != 1) return fgets(word, 99, out), printf("not %s", word), 2;
  if (given == -1) __builtin_trap();
  if (given == -2) return 3;
  fgets(word, 99, out);
  fprintf(stderr, "secret %g, read%s Ratio: %.4f. RatioUnbounded: %.4f", best, word,
          given < best ? given / best : 1, given / best);
  return 7;
}
"""
SOUND_CHECKER = CHECKER.replace(
    "if (given == -1) __builtin_trap();", "if (!(given >= 0)) return 1;"
)
INTERACTOR = r"""
#include <cstdio>
int main(int, char** argv) {
  int hidden, guess, asked = 0;
  fscanf(fopen(argv[1], "r"), "%d", &hidden);
  for (puts("go"), fflush(stdout); scanf("%d", &guess) == 1; fflush(stdout)) {
    puts(guess == hidden ? "yes" : "no");
    if (++asked, guess == hidden) return fprintf(stderr, "Ratio: %f", 1.0 / asked), 7;
  }
  return 1;
}
"""


def cpp(body):
    headers = "cstdio", "cstdlib", "cstring", "csignal", "ctime", "unistd.h"
    return "".join(f"#include <{header}>\n" for header in headers) + f"int main() {{ {body} }}\n"


def times(factor):
    """A solution of the default problem, whose answer is four times its input."""
    return cpp(f'int n; scanf("%d", &n); printf("%g", {factor} * 1.0 * n);')


def write_problem(folder, config="time: 1s\nmemory: 64m\n", cases=2, **files):
    tests = {f"testdata/{n}.in": f"{n}\n" for n in range(1, cases + 1)}
    tests |= {f"testdata/{n}.ans": f"{4 * n}\n" for n in range(1, cases + 1)}
    subtasks = "" if "subtasks" in config else f"subtasks:\n- score: 100\n  n_cases: {cases}\n"
    sources = {"chk.cc": CHECKER, "interactor.cc": INTERACTOR}
    described = {"config.yaml": config + subtasks, "statement.txt": "Print a large number."}
    return write_files(Path(folder), described | sources | tests | files)


def write_competition(data, name):
    """Four rows, whose labels are their ids' last digits."""
    files = {
        "public/description.md": "Predict a and b.",
        "public/sample_submission.csv": "id,a,b\n" + "".join(f"r{n},0,0\n" for n in range(4)),
        "private/test.csv": "id,a,b\n" + "".join(f"r{n},{n},0\n" for n in range(4)),
    }
    return write_files(Path(data, name, "prepared"), files).parent


def predictions(error):
    """A file whose mean error is `error`."""
    return "id,a,b\n" + "".join(f"r{n},{n + error},{error}\n" for n in range(4))
