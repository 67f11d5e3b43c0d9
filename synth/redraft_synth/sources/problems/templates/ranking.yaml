title: The Tea Taster's Short Afternoon
about: Rank items with too few comparisons to sort them (interactive).
statement: |
  This problem is interactive. A taster has a fixed, hidden ranking of n teas, with no ties, but
  has time to compare only q pairs. That is too few to sort them, so get as close as you can.

  Interaction
  First read n and q. Then, at most q times, you may print "? a b" for two different teas from 1 to
  n, and read the number of the better one. Finally print "!" and the numbers 1 to n, each once,
  from the worst tea to the best, and exit. End each line with a newline, and flush it.

  Tests
  There are n = $teas teas and q = $tastings tastings. The ranking is drawn uniformly beforehand.

  Score
  Of the n(n - 1)/2 pairs of teas, let R be the share that your list has the right way round. A test
  scores 2R - 1, or 0 if that is negative. Invalid output, or more than q questions, scores 0.

  Example
  You read   You print
  3 2
             ? 1 2
  1
             ? 1 3
  1
             ! 2 3 1

  If the ranking from worst to best is 3 2 1, then R = 2/3.
checker: |
  // Returns whether the solution asks a question, as against giving its answer.
  bool asks() {
    int mark = skipSpace();
    if ((mark != '?' && mark != '!') || !isspace(getc(output))) reject("expected ? or !");
    return mark == '?';
  }

  double check() {
    output = stdin;
    int n = given(), tastings = given(), right = 0;
    vector<int> quality(n);
    for (int &value : quality) value = given();
    printf("%d %d\n", n, tastings);
    fflush(stdout);
    while (asks()) {
      if (!tastings--) reject("too many questions");
      vector<int> teas = claimedDistinct(2, n);
      printf("%d\n", teas[quality[teas[1]] > quality[teas[0]]] + 1);
      fflush(stdout);
    }
    vector<int> list = claimedDistinct(n, n);
    for (int i = 0; i < n; i++)
      for (int j = 0; j < i; j++) right += quality[list[j]] < quality[list[i]];
    return measured(2.0 * right / (n * (n - 1)), 0.5, 1);
  }
pieces:
  io: |
    const int MAX_TEAS = 256;
    int n, tastings;
    vector<int> order, worse[MAX_TEAS], better[MAX_TEAS];
    double rating[MAX_TEAS];

    void readSizes() {
      cin >> n >> tastings;
      for (int tea = 0; tea < n; tea++) order.push_back(tea);
    }

    void taste(int a, int b) {
      cout << "? " << a + 1 << ' ' << b + 1 << endl;
      int winner;
      cin >> winner;
      if (winner != a + 1) swap(a, b);
      worse[a].push_back(b), better[b].push_back(a);
      rating[a]++, rating[b]--;
      tastings--;
    }

    void sortByRating() {
      stable_sort(order.begin(), order.end(), [](int a, int b) { return rating[a] < rating[b]; });
    }

    void answer() {
      sortByRating();
      cout << '!';
      for (int tea : order) cout << ' ' << tea + 1;
      cout << endl;
    }
  neighbours: |
    void tasteNeighbours() {
      for (int i = 0; i + 1 < n && tastings > 0; i += 2) taste(order[i], order[i + 1]);
    }
  shuffle: |
    mt19937 generator(1);

    void shuffleOrder() {
      for (int i = 1; i < n; i++) swap(order[i], order[generator() % (i + 1)]);
    }
ladder:
  - thought: >-
      I'll get the protocol working first: taste the teas in pairs, once each, and list the losers
      before the winners.
    uses: [io, neighbours]
    code: |
      int main() {
        readSizes();
        tasteNeighbours();
        answer();
      }
  - thought: >-
      One tasting a tea leaves most of the budget unused. I'll spend it all on rounds of random
      pairs, and sort by wins less losses.
    uses: [io, neighbours, shuffle]
    code: |
      int main() {
        readSizes();
        while (tastings > 0) {
          shuffleOrder();
          tasteNeighbours();
        }
        answer();
      }
  - thought: >-
      Random pairs are often mismatches, whose result I could have guessed. I'll run a Swiss
      tournament, in which each round pairs teas with the same record.
    uses: [io, neighbours, shuffle]
    code: |
      int main() {
        readSizes();
        while (tastings > 0) {
          shuffleOrder();
          sortByRating();
          tasteNeighbours();
        }
        answer();
      }
  - thought: >-
      Counting wins ignores whom they were against, and leaves many ties. I'll sample qualities
      that agree with every result so far, and both pair and rank the teas by their averages.
    uses: [io, neighbours, shuffle]
    code: |
      const int SWEEPS = 300;

      // Gibbs sampling: a quality is uniform between those of the teas that it beat and lost to.
      void estimateRatings() {
        vector<double> quality(n, 0.5);
        fill(rating, rating + n, 0);
        for (int sweep = 0; sweep < SWEEPS; sweep++)
          for (int tea = 0; tea < n; tea++) {
            double low = 0, high = 1;
            for (int other : worse[tea]) low = max(low, quality[other]);
            for (int other : better[tea]) high = min(high, quality[other]);
            quality[tea] = low + (high - low) * generator() / generator.max();
            rating[tea] += quality[tea] / SWEEPS;
          }
      }

      int main() {
        readSizes();
        shuffleOrder();
        while (tastings > 0) {
          tasteNeighbours();
          estimateRatings();
          sortByRating();
        }
        answer();
      }
