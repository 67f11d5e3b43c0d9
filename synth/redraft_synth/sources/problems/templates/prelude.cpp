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

int numbersRead;

[[noreturn]] void rejectNumber(const char *why, int low, int high) {
  fprintf(stderr, "Wrong answer: %s. Number %d of the output must be a whole number from %d to %d.\n",
          why, numbersRead, low, high);
  exit(1);
}

int skipSpace() {
  int next = getc(output);
  while (isspace(next)) next = getc(output);
  return next;
}

// The solution's next number, which must be plain digits within [low, high].
int claimed(int low, int high) {
  int next = skipSpace();
  numbersRead++;
  if (next == EOF) rejectNumber("the output ends too early", low, high);
  if (!isdigit(next)) rejectNumber("expected a whole number", low, high);
  long long value = 0;
  for (; isdigit(next); next = getc(output)) {
    value = 10 * value + (next - '0');
    if (value > high) rejectNumber("a number is too large", low, high);
  }
  if (next != EOF && !isspace(next)) rejectNumber("expected a whole number", low, high);
  if (value < low) rejectNumber("a number is too small", low, high);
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

// What a valid answer achieved, in the statement's own measure.
char achieved[200];

double measured(double value, double worst, double best) {
  snprintf(achieved, sizeof achieved, "It reaches %g, where %g scores 0 and %g scores 1.", value, worst, best);
  return (value - worst) / (best - worst);
}

// For a cost: 0 at `trivial`, 1 at `bound`, and linear in 1 / cost.
double costRatio(double cost, double trivial, double bound) {
  measured(cost, trivial, bound);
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
  fprintf(stderr, "The output is valid. %s Ratio: %.4f\n", achieved, ratio > 0 ? fmin(ratio, 1) : 0);
  return 7;
}
