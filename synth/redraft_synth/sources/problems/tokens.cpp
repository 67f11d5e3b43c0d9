// Compares an output with the answer, token by token. Its settings are defined above this line.
// It streams, so that no output can take it past a checker's limits.
#include <cctype>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>

using std::string;

// The next run of white space, or of anything else, cut off once it is longer than `most`.
string run(FILE* file, bool of_space, size_t most) {
  string text;
  for (int next; text.size() <= most && (next = getc_unlocked(file)) != EOF;) {
    if (bool(isspace(next)) != of_space) {
      ungetc(next, file);
      break;
    }
    if (!of_space || SPACE_CHANGE_SENSITIVE) text += CASE_SENSITIVE ? next : tolower(next);
  }
  return text;
}

// Decimal only: strtod alone would take nan, inf and 0x10.
bool is_number(const string& token, double& value) {
  if (token.empty() || token.find_first_not_of("0123456789+-.eE") != string::npos) return false;
  char* end;
  value = strtod(token.c_str(), &end);
  return !*end && std::isfinite(value);
}

bool matches(const string& given, const string& wanted) {
  if (given == wanted) return true;
  double got, aim;
  if (!is_number(given, got) || !is_number(wanted, aim)) return false;
  // A double cannot tell such integers from their neighbours.
  if (EXACT_INTEGERS && wanted.size() > 15 && wanted.find_first_of(".eE") == string::npos)
    return given.rfind(wanted + ".", 0) == 0 &&
           given.find_first_not_of('0', wanted.size() + 1) == string::npos;
  double error = fabs(got - aim);
  return error <= ABSOLUTE || (RELATIVE >= 0 && error <= RELATIVE * fabs(aim));
}

int main(int, char** argv) {
  FILE *output = fopen(argv[2], "rb"), *answer = fopen(argv[3], "rb");
  if (!output || !answer) return 3;
  for (long number = 1;; number++) {
    string space = run(answer, true, string::npos), wanted = run(answer, false, string::npos);
    if (run(output, true, space.size()) != space)
      return printf("the space before token %ld differs", number), 1;
    size_t most = wanted.size() + 4096;
    string given = run(output, false, most);
    if (given.size() > most || !matches(given, wanted))
      return printf("token %ld differs", number), 1;
    if (wanted.empty()) return 0;
  }
}
