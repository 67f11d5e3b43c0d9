title: The Courier's Daily Loop
about: Find a short closed tour through points in the plane.
statement: |
  A courier calls once at each of n stops and then returns to the first of them, travelling in
  straight lines. Choose the order of the calls so that the loop is as short as you can make it.

  Input
  A line with n, then n lines with the integer coordinates x and y of stops 1 to n.

  Output
  The numbers 1 to n, each once, in the order of the calls.

  Tests
  There are n = $stops stops, with 0 <= x <= $width and 0 <= y <= $height.
  $spread

  Score
  Let C be the length of your loop, T that of the loop 1, 2, ..., n, and B that of a minimum
  spanning tree of the stops, which no loop can beat. A test scores (1/C - 1/T) / (1/B - 1/T), kept
  within [0, 1]. Invalid output scores 0.

  Example input
  4
  0 0
  4 3
  4 0
  0 3

  Example output
  1 3 2 4

  Here C = 14, T = 16 and B = 10.
checker: |
  double check() {
    int n = given();
    vector<int> x(n), y(n);
    for (int i = 0; i < n; i++) x[i] = given(), y[i] = given();
    auto apart = [&](int a, int b) { return hypot(x[a] - x[b], y[a] - y[b]); };
    vector<int> loop = claimedDistinct(n, n), joined(n);
    double length = 0, listed = 0, tree = 0;
    for (int i = 0; i < n; i++) {
      length += apart(loop[i], loop[(i + 1) % n]);
      listed += apart(i, (i + 1) % n);
    }
    vector<double> gap(n, INFINITY);
    gap[0] = 0;
    for (int step = 0; step < n; step++) {
      int next = -1;
      for (int i = 0; i < n; i++)
        if (!joined[i] && (next < 0 || gap[i] < gap[next])) next = i;
      joined[next] = true;
      tree += gap[next];
      for (int i = 0; i < n; i++) gap[i] = fmin(gap[i], apart(next, i));
    }
    return costRatio(length, listed, tree);
  }
pieces:
  io: |
    const int MAX_STOPS = 256;
    int n, x[MAX_STOPS], y[MAX_STOPS], loop[MAX_STOPS];

    void readStops() {
      cin >> n;
      for (int i = 0; i < n; i++) cin >> x[i] >> y[i];
      iota(loop, loop + n, 0);
    }

    void printLoop() {
      for (int i = 0; i < n; i++) cout << loop[i] + 1 << '\n';
    }
  nearest: |
    double apart(int a, int b) {
      double dx = x[a] - x[b], dy = y[a] - y[b];
      return sqrt(dx * dx + dy * dy);
    }

    void visitNearestFirst() {
      for (int i = 1; i < n; i++)
        for (int j = i + 1; j < n; j++)
          if (apart(loop[i - 1], loop[j]) < apart(loop[i - 1], loop[i])) swap(loop[i], loop[j]);
    }
  untangle: |
    // The length added by reversing the calls after position i, up to position j.
    double reversalCost(int i, int j) {
      int a = loop[i], b = loop[i + 1], c = loop[j], d = loop[(j + 1) % n];
      return apart(a, c) + apart(b, d) - apart(a, b) - apart(c, d);
    }

    void untangle() {
      for (bool improved = true; improved;) {
        improved = false;
        for (int i = 0; i < n; i++)
          for (int j = i + 2; j < n; j++)
            if (reversalCost(i, j) < -1e-9) {
              reverse(loop + i + 1, loop + j + 1);
              improved = true;
            }
      }
    }
ladder:
  - thought: I'll start with something simple and valid, and call at the stops from left to right.
    uses: [io]
    code: |
      int main() {
        readStops();
        sort(loop, loop + n, [](int a, int b) { return x[a] < x[b]; });
        printLoop();
      }
  - thought: >-
      Sorting by x ignores y, so the courier zigzags across the whole map. I'll always go to the
      nearest stop not yet visited.
    uses: [io, nearest]
    code: |
      int main() {
        readStops();
        visitNearestFirst();
        printLoop();
      }
  - thought: >-
      Going to the nearest stop leaves stragglers, which cost long legs that cross the rest. I'll
      add 2-opt, reversing a stretch of the loop whenever that shortens it.
    uses: [io, nearest, untangle]
    code: |
      int main() {
        readStops();
        visitNearestFirst();
        untangle();
        printLoop();
      }
  - thought: >-
      2-opt stops at the first local optimum. I'll anneal instead, accepting some reversals that
      lengthen the loop, and only try those that join a stop to a close neighbour.
    uses: [io, nearest, untangle]
    code: |
      const int NEIGHBOURS = 8, STEPS = 250000;
      int closest[MAX_STOPS][MAX_STOPS], position[MAX_STOPS];

      void anneal() {
        double meanLeg = 0;
        for (int i = 0; i < n; i++) {
          int *others = closest[i];
          iota(others, others + n, 0);
          sort(others, others + n, [&](int a, int b) { return apart(i, a) < apart(i, b); });
          position[loop[i]] = i;
          meanLeg += apart(loop[i], loop[(i + 1) % n]) / n;
        }
        mt19937 random(1);
        for (int step = 0; step < STEPS; step++) {
          double temperature = meanLeg * (0.02 + 0.3 * (STEPS - step) / STEPS);
          int stop = random() % n, other = closest[stop][1 + random() % min(NEIGHBOURS, n - 1)];
          // Cut the legs that leave the two stops, or the legs that reach them.
          int shift = random() % 2 ? 0 : n - 1;
          int i = (position[stop] + shift) % n, j = (position[other] + shift) % n;
          if (i > j) swap(i, j);
          if (j - i < 2) continue;
          if (exp(-reversalCost(i, j) / temperature) * random.max() < random()) continue;
          reverse(loop + i + 1, loop + j + 1);
          for (int k = i + 1; k <= j; k++) position[loop[k]] = k;
        }
      }

      int main() {
        readStops();
        visitNearestFirst();
        anneal();
        untangle();
        printLoop();
      }
