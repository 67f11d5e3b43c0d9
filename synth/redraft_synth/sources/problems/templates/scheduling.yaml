title: A Busy Week at the Violin Workshop
about: Schedule a job shop to finish as early as possible.
statement: |
  A workshop has n orders and m benches. Each order takes m steps, one at each bench, in a sequence
  of its own. A step cannot start before the order's previous step ends, and cannot be interrupted.
  A bench works on one step at a time. Finish all the orders as early as you can.

  Input
  A line with n and m, then a line for each order with its m steps in sequence. A step is two
  integers: its bench, from 1 to m, and the minutes that it takes.

  Output
  For each order, the starting minutes of its m steps: integers from 0 to 1000000.

  Tests
  There are n = $orders orders and m = $benches benches. Minutes are drawn uniformly from $minutes.
  Each order visits $routes.

  Score
  Let C be the minute at which your last step ends, and T the sum of all the steps' minutes. For a
  bench, add up its own work, the least work that any order has before that bench, and the least
  that any has after it. Let B be the largest of these sums and of the orders' total minutes, which
  no schedule can beat. A test scores (1/C - 1/T) / (1/B - 1/T), kept within [0, 1]. Invalid output
  scores 0.

  Example input
  2 2
  1 3 2 2
  2 4 1 1

  Example output
  0 4
  0 4

  Here C = 6, T = 10 and B = 6.
checker: |
  double check() {
    int n = given(), m = given();
    vector<int> bench(n * m), start(n * m), end(n * m);
    vector<double> load(m), before(m, INFINITY), after(m, INFINITY);
    double finish = 0, total = 0, bound = 0;
    for (int first = 0; first < n * m; first += m) {
      int work = 0, done = 0;
      for (int i = first; i < first + m; i++) {
        bench[i] = given() - 1;
        start[i] = claimed(0, 1000000), end[i] = start[i] + given();
        if (i > first && start[i] < end[i - 1]) reject("a step starts too early");
        for (int j = 0; j < i; j++)
          if (bench[i] == bench[j] && start[i] < end[j] && start[j] < end[i])
            reject("a bench has two steps at once");
        work += end[i] - start[i];
        finish = fmax(finish, end[i]);
      }
      for (int i = first; i < first + m; i++) {
        before[bench[i]] = fmin(before[bench[i]], done);
        load[bench[i]] += end[i] - start[i];
        done += end[i] - start[i];
        after[bench[i]] = fmin(after[bench[i]], work - done);
      }
      total += work;
      bound = fmax(bound, work);
    }
    for (int b = 0; b < m; b++) bound = fmax(bound, before[b] + load[b] + after[b]);
    return costRatio(finish, total, bound);
  }
pieces:
  io: |
    const int MOST = 20;
    int n, m, bench[MOST][MOST], minutes[MOST][MOST], start[MOST][MOST];
    vector<int> turns;  // An order's k-th appearance here books its k-th step.

    void readOrders() {
      cin >> n >> m;
      for (int order = 0; order < n; order++)
        for (int step = 0; step < m; step++) cin >> bench[order][step] >> minutes[order][step];
    }

    struct Workshop {
      int nextStep[MOST] = {}, orderFree[MOST] = {}, benchFree[MOST + 1] = {};

      int earliest(int order) {
        return max(orderFree[order], benchFree[bench[order][nextStep[order]]]);
      }

      void book(int order) {
        int begin = earliest(order), step = nextStep[order]++;
        start[order][step] = begin;
        orderFree[order] = benchFree[bench[order][step]] = begin + minutes[order][step];
      }
    };

    // Returns the minute at which the last step ends.
    int bookTurns() {
      Workshop shop;
      for (int order : turns) shop.book(order);
      return *max_element(shop.orderFree, shop.orderFree + n);
    }

    void printSchedule() {
      bookTurns();
      for (int order = 0; order < n; order++)
        for (int step = 0; step < m; step++) cout << start[order][step] << " \n"[step == m - 1];
    }
  dispatch: |
    // Books whichever step can start first, and among equals the order with most work left.
    void dispatch() {
      Workshop shop;
      auto urgency = [&](int order) {
        int left = accumulate(minutes[order] + shop.nextStep[order], minutes[order] + m, 0);
        return pair(-shop.earliest(order), left);
      };
      for (int turn = 0; turn < n * m; turn++) {
        int chosen = -1;
        for (int order = 0; order < n; order++)
          if (shop.nextStep[order] < m && (chosen < 0 || urgency(order) > urgency(chosen)))
            chosen = order;
        shop.book(chosen);
        turns.push_back(chosen);
      }
    }
ladder:
  - thought: I'll start with a plain valid schedule, booking one whole order after another.
    uses: [io]
    code: |
      int main() {
        readOrders();
        for (int order = 0; order < n; order++) turns.insert(turns.end(), m, order);
        printSchedule();
      }
  - thought: >-
      Booking whole orders in turn leaves most benches idle. I'll interleave them, with every
      order's first step, then every order's second step, and so on.
    uses: [io]
    code: |
      int main() {
        readOrders();
        for (int turn = 0; turn < n * m; turn++) turns.push_back(turn % n);
        printSchedule();
      }
  - thought: >-
      With fixed turns, a bench waits for a late order while others are ready. I'll always book
      the step that can start first, favouring the order with the most work left.
    uses: [io, dispatch]
    code: |
      int main() {
        readOrders();
        dispatch();
        printSchedule();
      }
  - thought: >-
      Dispatching never revisits a choice, even when a short wait would pay off later. I'll anneal
      its sequence of turns, moving one turn at a time and keeping the best schedule seen.
    uses: [io, dispatch]
    code: |
      const int STEPS = 25000;

      void moveTurn(int from, int to) {
        int order = turns[from];
        turns.erase(turns.begin() + from);
        turns.insert(turns.begin() + to, order);
      }

      int main() {
        readOrders();
        dispatch();
        int current = bookTurns(), best = current;
        vector<int> bestTurns = turns;
        mt19937 random(1);
        for (int step = 0; step < STEPS; step++) {
          double temperature = 0.005 * best * (STEPS - step) / STEPS;
          int from = random() % (n * m), to = random() % (n * m);
          moveTurn(from, to);
          int finish = bookTurns();
          if (exp((current - finish) / temperature) * random.max() >= random()) current = finish;
          else moveTurn(to, from);
          if (current < best) best = current, bestTurns = turns;
        }
        turns = bestTurns;
        printSchedule();
      }
