import asyncio
import io
import math
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor

import support
from redraft_eval.show import plot
from redraft_eval.show.plot import drawing, scales
from simulated_runs import Drifter, scripted_run, simulated_run, summarise


def elements(svg, kind):
    return ElementTree.fromstring(svg).findall(f"{{*}}{kind}")


def places(element):
    return [tuple(map(float, pair.split(","))) for pair in element.get("points").split()]


@pytest.mark.parametrize("rounds", ["6", "1,2,4,8,16"], ids=["linear", "logarithmic"])
def test_the_figures_can_be_read_back_off_the_axes(rounds):
    report = summarise([asyncio.run(simulated_run("run", Drifter(), 6, rounds=rounds))])
    (result,) = report.results
    _, svg = next(plot.page_panels(report.results, plot.colour_numbers(report)))
    texts = [each for each in elements(svg, "text") if each.text.isdigit()]
    budgets = {each.get("x"): int(each.text) for each in texts if each.get("text-anchor") != "end"}
    scores = [int(each.text) for each in texts if each.get("text-anchor") == "end"]
    grid = [
        places(each)[0][1] for each in elements(svg, "polyline") if "--line" in each.get("style")
    ]

    def score(y):
        return scores[0] + (y - grid[0]) / (grid[-1] - grid[0]) * (scores[-1] - scores[0])

    dots = {budgets[dot.get("cx")]: score(float(dot.get("cy"))) for dot in elements(svg, "circle")}
    assert dots == pytest.approx({point.rounds: point.score for point in result.curve}, abs=0.02)
    lows, highs = zip(*(point.interval for point in result.curve), strict=True)
    (band,) = elements(svg, "polygon")
    assert [score(y) for _, y in places(band)] == pytest.approx([*lows, *highs[::-1]], abs=0.02)


def test_both_files_show_the_same_dots_and_a_long_name_fits():
    name = "<a> & Ж/" * 30
    files = plot.figure_files(
        summarise([asyncio.run(simulated_run("r", Drifter(), 4, model=name))])
    )
    image = Image.open(io.BytesIO(files["png"]))
    for dot in (dots := elements(files["svg"], "circle")):
        pixel = tuple(int(float(dot.get(side)) * 150 / 72) for side in ("cx", "cy"))
        assert image.getpixel(pixel) == ImageColor.getrgb(plot.COLOURS[0])
    assert len(dots) > 12
    (label,) = (each for each in elements(files["svg"], "text") if each.text == f"{name}*")
    assert float(label.get("x")) + drawing.width_of(label.text) < image.width * 72 / 150


def test_a_chinese_name_gets_the_room_that_a_viewer_draws_it_in():
    assert drawing.width_of("通义千问-7B", 10) == pytest.approx(40 + drawing.width_of("-7B", 10))


@given(st.lists(st.floats(1e-9, 1e15), min_size=1))
def test_an_axis_holds_its_values_and_names_some(values):
    is_wide = max(values) > 8 * min(values)
    for scale in scales.for_amounts(values, False), scales.for_amounts(values, is_wide):
        assert scale.ticks
        assert all(0 <= scale.share(value) <= 1 + 1e-9 for value in [*values, *scale.ticks])
    scale = scales.for_scores(values)
    assert 2 <= len(scale.ticks) <= 6
    assert all(0 <= scale.share(value) <= 1 for value in [*values, *scale.ticks])


def test_dashes_keep_their_length_around_corners():
    dashes = list(drawing._dashed([(0, 0), (7, 0), (7, 0), (7, 10)], (4, 2)))
    assert [sum(math.dist(*ends) for ends in pairwise(each)) for each in dashes] == [4, 4, 4]


def test_a_curve_loads_no_slow_library():
    asyncio.run(scripted_run("1", "1 40", "2 50", tasks="a"))
    _, imports = support.redraft("report", "runs", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "redraft_eval.show.plot" in imports
    assert not re.findall(r"\| +(numpy|scipy|pandas|matplotlib|ftfy)\b", imports)
