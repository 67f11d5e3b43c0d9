"""Draws a variant of each template: its sizes and distributions, and then its tests."""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from random import Random

from redraft_synth.sources.problems.folder import Test

Variant = tuple[Mapping[str, object], Callable[[], Test]]
"""The values for the statement's blanks, and a function that draws one more test to match."""


def _lines(*rows: Iterable[int]) -> str:
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def routing(random: Random) -> Variant:
    stops = random.randrange(100, 221, 10)
    width, height = random.randrange(6000, 10001, 1000), random.randrange(5000, 10001, 1000)
    towns, reach = random.choice([0, random.randint(8, 20)]), random.randrange(700, 1201, 100)

    def place(margin: int = 0) -> tuple[int, int]:
        return random.randint(margin, width - margin), random.randint(margin, height - margin)

    def near(x: int, y: int) -> tuple[int, int]:
        return x + random.randint(-reach, reach), y + random.randint(-reach, reach)

    def draw() -> Test:
        centres = [place(reach) for _ in range(towns)]
        points = [near(*random.choice(centres)) if towns else place() for _ in range(stops)]
        return _lines([stops], *points), ""

    spread = (
        f"Each lies within {reach}, along both axes, of one of {towns} random town centres."
        if towns
        else "They are drawn uniformly from that rectangle."
    )
    return {"stops": stops, "width": width, "height": height, "spread": spread}, draw


def packing(random: Random) -> Variant:
    panels, roll = random.randrange(40, 71, 5), random.randrange(200, 1001, 50)
    narrowest, widest = roll // random.randint(12, 25), roll * random.randint(35, 55) // 100
    shortest, longest = random.randint(5, 20), random.randrange(100, 301, 20)

    def draw() -> Test:
        sizes = [
            (random.randint(narrowest, widest), random.randint(shortest, longest))
            for _ in range(panels)
        ]
        return _lines([panels, roll], *sizes), ""

    widths, lengths = f"{narrowest} to {widest}", f"{shortest} to {longest}"
    return {"panels": panels, "roll": roll, "widths": widths, "lengths": lengths}, draw


def scheduling(random: Random) -> Variant:
    benches = random.randint(8, 12)
    orders = benches + random.randint(1, 5)
    shortest, longest = random.randint(1, 10), random.randrange(50, 201, 10)
    has_halves = random.random() < 0.5

    def steps() -> list[int]:
        route = random.sample(range(1, benches + 1), benches)
        if has_halves:
            route.sort(key=lambda bench: bench > benches // 2)
        return [value for bench in route for value in (bench, random.randint(shortest, longest))]

    def draw() -> Test:
        return _lines([orders, benches], *(steps() for _ in range(orders))), ""

    routes = (
        f"benches 1 to {benches // 2} in a random sequence, then the rest in a random sequence"
        if has_halves
        else "the benches in a random sequence"
    )
    minutes = f"{shortest} to {longest}"
    return {"orders": orders, "benches": benches, "minutes": minutes, "routes": routes}, draw


def colouring(random: Random) -> Variant:
    masts, percent = random.randrange(100, 151, 10), random.randrange(35, 66, 5)
    # Any fewer, and the hidden groups would be easy to find.
    channels = round(masts * (percent + 5) / 400)

    def draw() -> Test:
        labels = random.sample(range(1, masts + 1), masts)
        pairs = [
            sorted((labels[a], labels[b]))
            for a, b in combinations(range(masts), 2)
            # The first masts all clash, so that no plan has fewer channels than the hidden one.
            if b < channels or ((b - a) % channels and 100 * random.random() < percent)
        ]
        return _lines([masts, len(pairs)], *sorted(pairs)), _lines([channels])

    return {"masts": masts, "percent": percent}, draw


def covering(random: Random) -> Variant:
    parts, size = random.randrange(240, 341, 20), random.randint(4, 6)
    kits, dearest = parts * random.randint(5, 8) // 4, random.randrange(100, 501, 50)
    cheapest = dearest // random.randint(8, 20)

    def draw() -> Test:
        contents = [{random.randint(1, parts) for _ in range(size)} for _ in range(kits)]
        for part in range(1, parts + 1):
            random.choice(contents).add(part)
        offers = ([random.randint(cheapest, dearest), len(kit), *sorted(kit)] for kit in contents)
        return _lines([parts, kits], *offers), ""

    return {"parts": parts, "kits": kits, "size": size, "prices": f"{cheapest} to {dearest}"}, draw


def cutting(random: Random) -> Variant:
    guests, degree = random.randrange(200, 351, 25), random.randint(6, 9)
    quarrels, heaviest = guests * degree // 2, random.choice([1, 5, 20, 100])

    def draw() -> Test:
        weights: dict[tuple[int, int], int] = {}
        while len(weights) < quarrels:
            a, b = sorted(random.choices(range(1, guests + 1), k=2))
            if a != b:
                weights[a, b] = random.randint(1, heaviest)
        return _lines([guests, quarrels], *((*pair, w) for pair, w in weights.items())), ""

    weights = f"drawn uniformly from 1 to {heaviest}" if heaviest > 1 else "1"
    return {"guests": guests, "quarrels": quarrels, "weights": weights}, draw


def ranking(random: Random) -> Variant:
    teas = random.randrange(80, 201, 10)
    tastings = teas // 2 * random.randint(4, 7)

    def draw() -> Test:
        return _lines([teas, tastings], random.sample(range(teas), teas)), ""

    return {"teas": teas, "tastings": tastings}, draw
