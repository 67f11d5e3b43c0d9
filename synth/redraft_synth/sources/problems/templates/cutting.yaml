title: Two Boats for the Quarrelsome Guests
about: Split a weighted graph in two, cutting as much weight as possible.
statement: |
  A party of n guests goes out on two boats, each big enough for them all. There are m quarrels,
  each between two guests and each with a weight. A quarrel is calmed if its guests are on different
  boats. Calm as much weight as you can.

  Input
  A line with n and m, then m lines with two guests, from 1 to n, and the weight of their quarrel.

  Output
  The boats of guests 1 to n, each 0 or 1, separated by white space.

  Tests
  There are n = $guests guests and m = $quarrels quarrels, between distinct pairs drawn uniformly.
  Each weight is $weights.

  Score
  A test scores the weight that you calm, divided by the weight of all the quarrels. Invalid output
  scores 0.

  Example input
  3 3
  1 2 1
  2 3 1
  1 3 1

  Example output
  0 1 0

  This calms a weight of 2 out of 3.
checker: |
  double check() {
    int n = given(), m = given();
    vector<int> boat(n);
    for (int &chosen : boat) chosen = claimed(0, 1);
    double calmed = 0, total = 0;
    while (m--) {
      int a = given() - 1, b = given() - 1, weight = given();
      total += weight;
      if (boat[a] != boat[b]) calmed += weight;
    }
    return measured(calmed, 0, total);
  }
pieces:
  io: |
    const int MAX_GUESTS = 512;
    int n, side[MAX_GUESTS];  // 1 or -1 for the two boats, and 0 while ashore.
    vector<pair<int, int>> quarrels[MAX_GUESTS];

    void readQuarrels() {
      int m;
      cin >> n >> m;
      for (int a, b, weight; m-- && cin >> a >> b >> weight;) {
        quarrels[a - 1].push_back({b - 1, weight});
        quarrels[b - 1].push_back({a - 1, weight});
      }
    }

    void printBoats() {
      for (int guest = 0; guest < n; guest++) cout << (side[guest] > 0) << '\n';
    }
  lean: |
    // The weight of a guest's quarrels on side 1, less that on side -1.
    int lean(int guest) {
      int sum = 0;
      for (auto [other, weight] : quarrels[guest]) sum += weight * side[other];
      return sum;
    }

    void board(int guest) { side[guest] = lean(guest) > 0 ? -1 : 1; }
  clearest: |
    void boardClearestFirst() {
      for (int step = 0; step < n; step++) {
        int chosen = -1, strongest = -1;
        for (int guest = 0; guest < n; guest++)
          if (!side[guest] && abs(lean(guest)) > strongest)
            strongest = abs(lean(guest)), chosen = guest;
        board(chosen);
      }
    }
ladder:
  - thought: I'll start with a valid split, and send the guests to the two boats alternately.
    uses: [io]
    code: |
      int main() {
        readQuarrels();
        for (int guest = 0; guest < n; guest++) side[guest] = guest % 2 ? 1 : -1;
        printBoats();
      }
  - thought: >-
      Alternating ignores the quarrels, so it calms only about half the weight. I'll put each
      guest in turn on the boat where they quarrel least with those already aboard.
    uses: [io, lean]
    code: |
      int main() {
        readQuarrels();
        for (int guest = 0; guest < n; guest++) board(guest);
        printBoats();
      }
  - thought: >-
      In the order given, many guests board before any of their rivals, so their boat is a blind
      guess. I'll always board the guest with the strongest preference next.
    uses: [io, lean, clearest]
    code: |
      int main() {
        readQuarrels();
        boardClearestFirst();
        printBoats();
      }
  - thought: >-
      Nobody changes boat once aboard, so early mistakes stay. I'll anneal, letting guests switch
      even at a loss at first, and less and less often as it cools.
    uses: [io, lean]
    code: |
      const int SWEEPS = 1500;

      int main() {
        readQuarrels();
        double squares = 0;
        for (int guest = 0; guest < n; guest++) {
          board(guest);
          for (auto [other, weight] : quarrels[guest]) squares += weight * weight;
        }
        double typicalLean = sqrt(squares / n);
        mt19937 random(1);
        for (int sweep = 0; sweep < SWEEPS; sweep++) {
          double temperature = 0.5 * typicalLean * (SWEEPS - sweep) / SWEEPS;
          for (int guest = 0; guest < n; guest++) {
            int gain = side[guest] * lean(guest);
            if (gain >= 0 || exp(gain / temperature) * random.max() > random()) side[guest] *= -1;
          }
        }
        printBoats();
      }
