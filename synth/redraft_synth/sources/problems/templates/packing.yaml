title: Panels from a Roll of Sailcloth
about: Pack rectangles into as short a strip as possible.
statement: |
  A sailmaker cuts n rectangular panels from a roll of width W. The weave has a direction, so no
  panel may be turned. Lay the panels out to use as short a piece of the roll as you can.

  Input
  A line with n and W, then n lines with a panel's width w and length l.

  Output
  For each panel, in the order given, integers x and y with 0 <= x <= W - w and 0 <= y <= 1000000.
  It covers x to x + w across the roll, and y to y + l along it. Panels may touch but not overlap.

  Tests
  There are n = $panels panels and W = $roll. Widths are drawn uniformly from $widths, and lengths
  from $lengths.

  Score
  Let C be the largest y + l, T the sum of the lengths, and B the panels' total area divided by W,
  which no layout can beat. A test scores (1/C - 1/T) / (1/B - 1/T), kept within [0, 1]. Invalid
  output scores 0.

  Example input
  3 10
  6 4
  4 2
  4 3

  Example output
  0 0
  6 0
  6 2

  Here C = 5, T = 9 and B = 4.4.
checker: |
  double check() {
    int n = given(), roll = given();
    vector<int> left(n), right(n), start(n), end(n);
    double used = 0, inLine = 0, area = 0;
    for (int i = 0; i < n; i++) {
      int width = given(), length = given();
      left[i] = claimed(0, roll - width), right[i] = left[i] + width;
      start[i] = claimed(0, 1000000), end[i] = start[i] + length;
      for (int j = 0; j < i; j++)
        if (left[i] < right[j] && left[j] < right[i] && start[i] < end[j] && start[j] < end[i])
          reject("two panels overlap");
      used = fmax(used, end[i]);
      inLine += length;
      area += width * length;
    }
    return costRatio(used, inLine, area / roll);
  }
pieces:
  io: |
    const int MAX_PANELS = 128;
    int n, roll, width[MAX_PANELS], length[MAX_PANELS], x[MAX_PANELS], y[MAX_PANELS];
    vector<int> order;

    void readPanels() {
      cin >> n >> roll;
      for (int i = 0; i < n; i++) {
        cin >> width[i] >> length[i];
        order.push_back(i);
      }
    }

    void printLayout() {
      for (int i = 0; i < n; i++) cout << x[i] << ' ' << y[i] << '\n';
    }
  rows: |
    void layInRows() {
      int across = 0, rowStart = 0, rowEnd = 0;
      for (int panel : order) {
        if (across + width[panel] > roll) across = 0, rowStart = rowEnd;
        x[panel] = across, y[panel] = rowStart;
        across += width[panel];
        rowEnd = max(rowEnd, rowStart + length[panel]);
      }
    }
  longest: |
    void sortLongestFirst() {
      stable_sort(order.begin(), order.end(), [](int a, int b) { return length[a] > length[b]; });
    }
  skyline: |
    struct Ledge {
      int left, right, level;
    };

    // Fills the lowest ledge with the first waiting panel that fits. Returns the length used.
    int layOnSkyline() {
      vector<Ledge> ledges = {{0, roll, 0}};
      vector<int> waiting = order;
      int used = 0;
      while (!waiting.empty()) {
        int low = 0, count = ledges.size();
        for (int i = 1; i < count; i++)
          if (ledges[i].level < ledges[low].level) low = i;
        auto [left, right, level] = ledges[low];
        int before = low > 0 ? ledges[low - 1].level : INT_MAX;
        int after = low + 1 < count ? ledges[low + 1].level : INT_MAX;
        auto fitting = waiting.begin();
        while (fitting != waiting.end() && width[*fitting] > right - left) fitting++;
        if (fitting == waiting.end()) {
          // Give the gap up to the lower of its neighbours.
          if (before < after) ledges[low - 1].right = right;
          else ledges[low + 1].left = left;
          ledges.erase(ledges.begin() + low);
          continue;
        }
        int panel = *fitting;
        waiting.erase(fitting);
        // Stand against the higher neighbour, so that the rest can merge with the lower.
        bool atLeft = before >= after;
        x[panel] = atLeft ? left : right - width[panel], y[panel] = level;
        Ledge top = {x[panel], x[panel] + width[panel], level + length[panel]};
        if (atLeft) ledges[low].left = top.right;
        else ledges[low].right = top.left;
        ledges.insert(ledges.begin() + low + !atLeft, top);
        used = max(used, top.level);
      }
      return used;
    }
ladder:
  - thought: I'll start simply, and lay the panels side by side in rows, in the order given.
    uses: [io, rows]
    code: |
      int main() {
        readPanels();
        layInRows();
        printLayout();
      }
  - thought: >-
      Each row is as long as its longest panel, so the short ones beside it waste cloth. I'll sort
      by length, so that a row holds panels that are alike.
    uses: [io, rows, longest]
    code: |
      int main() {
        readPanels();
        sortLongestFirst();
        layInRows();
        printLayout();
      }
  - thought: >-
      Rows still waste their ends and the space behind their shorter panels. I'll track the
      skyline instead, and fill its lowest gap with the longest panel that fits.
    uses: [io, longest, skyline]
    code: |
      int main() {
        readPanels();
        sortLongestFirst();
        layOnSkyline();
        printLayout();
      }
  - thought: >-
      Longest first is only one order, and it leaves slivers and a ragged end. I'll search over
      orders, swapping two panels and keeping the swap unless the layout gets longer.
    uses: [io, longest, skyline]
    code: |
      const int STEPS = 3000;

      int main() {
        readPanels();
        sortLongestFirst();
        int best = layOnSkyline();
        mt19937 random(1);
        for (int step = 0; step < STEPS; step++) {
          int i = random() % n, j = random() % n;
          swap(order[i], order[j]);
          int used = layOnSkyline();
          if (used <= best) best = used;
          else swap(order[i], order[j]);
        }
        layOnSkyline();
        printLayout();
      }
