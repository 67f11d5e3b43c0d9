title: Channels for the Island's Radio Masts
about: Colour a graph with as few colours as possible.
statement: |
  An island has n radio masts, and m pairs of them clash. Give each mast a channel so that no two
  clashing masts share one, using as few different channels as you can.

  Input
  A line with n and m, then m lines with the numbers of two clashing masts, from 1 to n. No pair is
  given twice.

  Output
  The channels of masts 1 to n: integers from 1 to n.

  Tests
  There are n = $masts masts, dealt at random into B hidden groups of nearly equal size. Masts of
  one group never clash. One mast is picked from each group, and all of those clash with each other.
  Every other pair from different groups clashes with probability $percent%.

  Score
  Let C be the number of different channels that you use. The fewest possible is B. A test scores
  (1/C - 1/n) / (1/B - 1/n). Invalid output scores 0.

  Example input
  4 3
  1 2
  2 3
  3 4

  Example output
  1 2 3 1

  Here C = 3 and B = 2.
checker: |
  double check() {
    int n = given(), m = given(), used = 0;
    vector<int> channel(n + 1), masts(n + 1);
    for (int mast = 1; mast <= n; mast++) {
      channel[mast] = claimed(1, n);
      if (!masts[channel[mast]]++) used++;
    }
    while (m--) {
      int a = given(), b = given();
      if (channel[a] == channel[b]) reject("two clashing masts share a channel");
    }
    return costRatio(used, n, given(answer));
  }
pieces:
  io: |
    const int MAX_MASTS = 160;
    int n;
    vector<int> rivals[MAX_MASTS], channel;  // Channel 0 is none yet.
    int clashes[MAX_MASTS][MAX_MASTS + 1];   // How many of a mast's rivals are on each channel.

    void readMasts() {
      int pairs;
      cin >> n >> pairs;
      channel.resize(n);
      for (int a, b; pairs-- && cin >> a >> b;) {
        rivals[a - 1].push_back(b - 1);
        rivals[b - 1].push_back(a - 1);
      }
    }

    void tune(int mast, int to) {
      for (int rival : rivals[mast]) clashes[rival][channel[mast]]--, clashes[rival][to]++;
      channel[mast] = to;
    }

    void print(const vector<int> &plan) {
      for (int chosen : plan) cout << chosen << '\n';
    }
  lowest: |
    int lowestFree(int mast) {
      int free = 1;
      while (clashes[mast][free]) free++;
      return free;
    }
  saturation: |
    // Returns the number of channels used.
    int tuneMostConstrainedFirst() {
      int used = 0;
      for (int step = 0; step < n; step++) {
        int chosen = -1;
        pair<int, int> tightest = {-1, -1};
        for (int mast = 0; mast < n; mast++) {
          if (channel[mast]) continue;
          pair<int, int> tightness = {0, rivals[mast].size()};
          for (int c = 1; c <= used; c++) tightness.first += clashes[mast][c] > 0;
          if (tightness > tightest) tightest = tightness, chosen = mast;
        }
        tune(chosen, lowestFree(chosen));
        used = max(used, channel[chosen]);
      }
      return used;
    }
ladder:
  - thought: >-
      I'll start with something safe: go through the masts in order, and open a new channel
      whenever the current one clashes.
    uses: [io]
    code: |
      int main() {
        readMasts();
        for (int mast = 0, current = 1; mast < n; mast++) {
          if (clashes[mast][current]) current++;
          tune(mast, current);
        }
        print(channel);
      }
  - thought: >-
      I never go back to an earlier channel, though many could take more masts. I'll give each
      mast the lowest channel that none of its rivals has.
    uses: [io, lowest]
    code: |
      int main() {
        readMasts();
        for (int mast = 0; mast < n; mast++) tune(mast, lowestFree(mast));
        print(channel);
      }
  - thought: >-
      In the order given, awkward masts come up late and force new channels. I'll use DSATUR, and
      always tune the mast with the most channels already ruled out.
    uses: [io, lowest, saturation]
    code: |
      int main() {
        readMasts();
        tuneMostConstrainedFirst();
        print(channel);
      }
  - thought: >-
      A greedy pass cannot undo its early choices. I'll drop the top channel, repair the clashes
      with tabu search, and repeat for as long as the repair succeeds.
    uses: [io, lowest, saturation]
    code: |
      const int STEPS = 8000;
      int bannedUntil[MAX_MASTS][MAX_MASTS + 1], step;
      mt19937 generator(1);

      // Moves clashing masts among channels 1 to `limit`. False if the steps run out first.
      bool repair(int limit) {
        for (; step < STEPS; step++) {
          int clashing = 0, bestChange = INT_MAX, ties = 0, chosen = -1, target = 0;
          for (int mast = 0; mast < n; mast++) {
            int now = clashes[mast][channel[mast]];
            if (!now) continue;
            clashing++;
            for (int to = 1; to <= limit; to++) {
              int change = clashes[mast][to] - now;
              if (change > bestChange) continue;
              if (to == channel[mast] || bannedUntil[mast][to] > step) continue;
              if (change < bestChange) bestChange = change, ties = 0;
              if (generator() % ++ties == 0) chosen = mast, target = to;
            }
          }
          if (!clashing) return true;
          if (chosen < 0) continue;
          bannedUntil[chosen][channel[chosen]] = step + clashing + generator() % 10;
          tune(chosen, target);
        }
        return false;
      }

      int main() {
        readMasts();
        int limit = tuneMostConstrainedFirst();
        vector<int> best = channel;
        while (--limit > 0) {
          for (int mast = 0; mast < n; mast++)
            if (channel[mast] > limit) tune(mast, 1 + generator() % limit);
          if (!repair(limit)) break;
          best = channel;
        }
        print(best);
      }
