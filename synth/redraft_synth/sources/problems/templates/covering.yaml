title: Spare Parts for the Polar Station
about: Cover every element with sets of the least total price.
statement: |
  A polar station needs at least one of each of n spare parts, which are sold only in m kits. Choose
  kits that hold every part between them, for as low a total price as you can.

  Input
  A line with n and m, then a line for each of kits 1 to m: its price, the number of parts in it,
  and those parts, each from 1 to n.

  Output
  The number of kits that you buy, then their numbers, all different, in any order.

  Tests
  There are n = $parts parts and m = $kits kits. Each kit draws $size parts uniformly, dropping
  repeats, and then every part is added to one random kit. Prices are drawn uniformly from
  $prices.

  Score
  Let C be the price that you pay, and T that of all m kits. Share each kit's price equally among
  its parts, and value each part at its lowest share. Then raise the values of parts 1 to n in turn,
  each as far as it can go with no kit's parts valued above its price. Let B be the sum of the
  values, which no purchase can beat. A test scores (1/C - 1/T) / (1/B - 1/T), kept within [0, 1].
  Invalid output scores 0.

  Example input
  4 3
  20 2 1 2
  25 2 2 3
  15 2 3 4

  Example output
  2
  1 3

  Here C = 35, T = 60 and B = 35.
checker: |
  double check() {
    int n = given(), m = given();
    vector<int> isBought(m), copies(n);
    for (int kit : claimedDistinct(claimed(1, m), m)) isBought[kit] = 1;
    vector<vector<int>> kitsWith(n);
    vector<double> slack(m), share(n, INFINITY);
    double paid = 0, total = 0, bound = 0;
    for (int kit = 0; kit < m; kit++) {
      int price = given(), size = given();
      total += slack[kit] = price;
      paid += price * isBought[kit];
      for (int i = 0; i < size; i++) {
        int part = given() - 1;
        kitsWith[part].push_back(kit);
        copies[part] += isBought[kit];
        share[part] = fmin(share[part], 1.0 * price / size);
      }
    }
    for (int count : copies)
      if (!count) reject("a part is missing");
    auto raiseValue = [&](int part, double by) {
      for (int kit : kitsWith[part]) slack[kit] -= by;
      bound += by;
    };
    for (int part = 0; part < n; part++) raiseValue(part, share[part]);
    for (int part = 0; part < n; part++) {
      double room = INFINITY;
      for (int kit : kitsWith[part]) room = fmin(room, slack[kit]);
      raiseValue(part, room);
    }
    return costRatio(paid, total, bound);
  }
pieces:
  io: |
    const int MOST = 1024;
    int n, m, price[MOST], copies[MOST];
    vector<int> contents[MOST], kitsWith[MOST], basket;

    void readKits() {
      cin >> n >> m;
      for (int kit = 0, size; kit < m; kit++) {
        cin >> price[kit] >> size;
        for (int part; size-- && cin >> part;) {
          contents[kit].push_back(part - 1);
          kitsWith[part - 1].push_back(kit);
        }
      }
    }

    void buy(int kit) {
      basket.push_back(kit);
      for (int part : contents[kit]) copies[part]++;
    }

    void print(const vector<int> &kits) {
      cout << kits.size() << '\n';
      for (int kit : kits) cout << kit + 1 << '\n';
    }
  greedy: |
    double newPartsPerPrice(int kit) {
      double fresh = 0;
      for (int part : contents[kit]) fresh += !copies[part];
      return fresh / price[kit];
    }

    void buyBestValueFirst() {
      while (true) {
        int best = 0;
        for (int kit = 1; kit < m; kit++)
          if (newPartsPerPrice(kit) > newPartsPerPrice(best)) best = kit;
        if (newPartsPerPrice(best) == 0) return;
        buy(best);
      }
    }
  rarity: |
    double weight[MOST];

    double newWeightPerPrice(int kit) {
      double fresh = 0;
      for (int part : contents[kit])
        if (!copies[part]) fresh += weight[part];
      return fresh / price[kit];
    }

    void giveBack(int place) {
      for (int part : contents[basket[place]]) copies[part]--;
      basket.erase(basket.begin() + place);
    }

    void giveBackNeedless() {
      for (int place = basket.size() - 1; place >= 0; place--) {
        bool isNeeded = false;
        for (int part : contents[basket[place]]) isNeeded |= copies[part] == 1;
        if (!isNeeded) giveBack(place);
      }
    }

    void coverByWeight() {
      while (true) {
        int best = -1;
        double bestValue = 0;
        for (int kit = 0; kit < m; kit++) {
          double value = newWeightPerPrice(kit);
          if (value > bestValue) bestValue = value, best = kit;
        }
        if (best < 0) break;
        buy(best);
      }
      giveBackNeedless();
    }
ladder:
  - thought: I'll start simply, and buy the first kit that holds each part that I still lack.
    uses: [io]
    code: |
      int main() {
        readKits();
        for (int part = 0; part < n; part++)
          if (!copies[part]) buy(kitsWith[part][0]);
        print(basket);
      }
  - thought: >-
      Taking the first kit ignores its price and how much of it I already have. I'll always buy
      the kit with the most new parts for its price.
    uses: [io, greedy]
    code: |
      int main() {
        readKits();
        buyBestValueFirst();
        print(basket);
      }
  - thought: >-
      Counting all parts alike leaves the rare ones for last, when each costs a whole kit. I'll
      weigh parts by their rarity, and give back kits that later purchases make needless.
    uses: [io, rarity]
    code: |
      int main() {
        readKits();
        for (int part = 0; part < n; part++) weight[part] = 1.0 / kitsWith[part].size();
        coverByWeight();
        print(basket);
      }
  - thought: >-
      Rarity is only a guess at what a part costs to get. I'll learn the weights by Lagrangian
      relaxation, raising those of parts that no bargain holds, and keep the cheapest cover found.
    uses: [io, rarity]
    code: |
      const int STEPS = 300, COVER_EVERY = 15;

      // A bargain is a kit that costs less than its parts weigh. Each part should be in just one.
      void adjustWeights(double stride) {
        vector<int> bargains(n);
        for (int kit = 0; kit < m; kit++)
          if (newWeightPerPrice(kit) > 1)
            for (int part : contents[kit]) bargains[part]++;
        for (int part = 0; part < n; part++)
          weight[part] = max(0.01, weight[part] + stride * (1 - bargains[part]));
      }

      int main() {
        readKits();
        double typical = 0;
        for (int kit = 0; kit < m; kit++) typical += 1.0 * price[kit] / contents[kit].size() / m;
        fill(weight, weight + n, typical / 2);
        vector<int> best;
        int bestPrice = INT_MAX;
        for (int step = 1; step <= STEPS; step++) {
          adjustWeights(0.1 * typical * pow(0.99, step));
          if (step % COVER_EVERY) continue;
          coverByWeight();
          int paid = 0;
          for (int kit : basket) paid += price[kit];
          if (paid < bestPrice) bestPrice = paid, best = basket;
          while (!basket.empty()) giveBack(basket.size() - 1);
        }
        print(best);
      }
