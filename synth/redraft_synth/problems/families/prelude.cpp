// Opens every family's checker. Few headers, as checkers get no precompiled one.
#include <cctype>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>
using std::vector;

FILE *question, *output, *answer;

[[noreturn]] void reject(const char *why) {
  fprintf(stderr, "Wrong answer: %s\n", why);
  exit(1);
}

// The next number of a test's own file.
int given(FILE *file = question) {
  int value;
  if (fscanf(file, "%d", &value) != 1) exit(3);
  return value;
}

int skipSpace() {
  int next = getc(output);
  while (isspace(next)) next = getc(output);
  return next;
}

// The solution's next number, which must be plain digits within [low, high].
int claimed(int low, int high) {
  int next = skipSpace();
  if (!isdigit(next)) reject("expected a whole number");
  long long value = 0;
  for (; isdigit(next); next = getc(output)) {
    value = 10 * value + (next - '0');
    if (value > high) reject("a number is too large");
  }
  if (next != EOF && !isspace(next)) reject("expected a whole number");
  if (value < low) reject("a number is too small");
  return value;
}

// `count` different numbers from 1 to `high`, each less one.
vector<int> claimedDistinct(int count, int high) {
  vector<int> items(count), seen(high);
  for (int &item : items) {
    item = claimed(1, high) - 1;
    if (seen[item]++) reject("a number is repeated");
  }
  return items;
}

// For a cost: 0 at `trivial`, 1 at `bound`, and linear in 1 / cost.
double costRatio(double cost, double trivial, double bound) {
  if (cost <= bound) return 1;
  if (cost >= trivial) return 0;
  return bound * (trivial - cost) / (cost * (trivial - bound));
}

double check();

int main(int, char **argv) {
  question = fopen(argv[1], "r");
  output = fopen(argv[2], "r");
  answer = fopen(argv[3], "r");
  double ratio = check();
  if (skipSpace() != EOF) reject("there is more after the answer");
  fprintf(stderr, "Ratio: %.4f\n", ratio > 0 ? fmin(ratio, 1) : 0);
  return 7;
}
