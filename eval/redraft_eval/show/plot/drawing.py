"""Lines, areas, dots and text, as SVG and as PNG. Lengths are in points, from the top left.

Importing Matplotlib and drawing with it would take longer than all the rest of a short command.
"""

import html
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import cycle, pairwise
from pathlib import Path
from typing import Literal
from unicodedata import east_asian_width

from msgspec import Struct
from PIL import Image, ImageDraw, ImageFont

Place = tuple[float, float]
FONT_SIZE = 9.5
_PIXELS_A_POINT = 150 / 72
_SAMPLES = 4
"""Along each side of a pixel. Pillow does not smooth the edges of shapes by itself."""


class Line(Struct):
    places: Sequence[Place]
    colour: str
    width: float = 1.5
    dashes: Sequence[float] = ()
    """The lengths of a dash and of a gap."""
    opacity: float = 1


class Area(Struct):
    places: Sequence[Place]
    colour: str
    opacity: float = 1


class Dot(Struct):
    place: Place
    colour: str
    radius: float


class Text(Struct):
    place: Place
    """On its baseline."""
    colour: str
    words: str
    anchor: Literal["start", "middle", "end"] = "start"
    size: float = FONT_SIZE
    is_bold: bool = False
    runs_upward: bool = False


Shape = Line | Area | Dot | Text


def width_of(words: str, size: float = FONT_SIZE) -> float:
    """The font lacks the square letters of East Asia, which an SVG's viewer takes from another."""
    narrow = "".join(letter for letter in words if east_asian_width(letter) not in ("W", "F"))
    return _font(size).getlength(narrow) / _PIXELS_A_POINT + size * (len(words) - len(narrow))


@cache
def _font(size: float) -> ImageFont.FreeTypeFont:
    """It is shipped, since a server may have no font at all."""
    return ImageFont.truetype(Path(__file__).with_name("DejaVuSans.ttf"), size * _PIXELS_A_POINT)


def as_svg(shapes: Sequence[Shape], size: Place, colours: Mapping[str, str] | None = None) -> str:
    """The `colours` are replaced by others."""
    width, height = (f"{side:.0f}" for side in size)
    elements = (_element(each, (colours or {}).get(each.colour, each.colour)) for each in shapes)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
        f'viewBox="0 0 {width} {height}" stroke-linejoin="round" '
        'font-family="DejaVu Sans, Verdana, sans-serif">\n' + "\n".join(elements) + "\n</svg>\n"
    )


def _element(shape: Shape, colour: str) -> str:
    if isinstance(shape, Line | Area):
        places = " ".join(f"{x:.2f},{y:.2f}" for x, y in shape.places)
        outline = f'points="{places}" opacity="{shape.opacity}"'
        if isinstance(shape, Area):
            return f'<polygon {outline} style="fill:{colour}"/>'
        dashes = ",".join(map(str, shape.dashes)) or "none"
        stroke = f"stroke:{colour};stroke-width:{shape.width};stroke-dasharray:{dashes}"
        return f'<polyline {outline} style="fill:none;{stroke}"/>'
    x, y = (f"{each:.2f}" for each in shape.place)
    if isinstance(shape, Dot):
        return f'<circle cx="{x}" cy="{y}" r="{shape.radius}" style="fill:{colour}"/>'
    form = f'font-size="{shape.size}" text-anchor="{shape.anchor}"'
    form += ' font-weight="bold"' * shape.is_bold
    form += f' transform="rotate(-90 {x} {y})"' * shape.runs_upward
    return f'<text x="{x}" y="{y}" {form} style="fill:{colour}">{html.escape(shape.words)}</text>'


def as_png(shapes: Sequence[Shape], size: Place) -> bytes:
    image = Image.new("RGB", _pixel(size), "white")
    for shape in shapes:
        mask, corner = _text_mask(shape) if isinstance(shape, Text) else _mask(shape)
        image.paste(shape.colour, corner, mask)
    image.save(data := io.BytesIO(), "png", dpi=(150, 150), compress_level=3)
    return data.getvalue()


def _pixel(place: Place) -> tuple[int, int]:
    return round(place[0] * _PIXELS_A_POINT), round(place[1] * _PIXELS_A_POINT)


def _text_mask(text: Text) -> tuple[Image.Image, tuple[int, int]]:
    """How much of each pixel it covers, and where the top left one lies."""
    font, stroke = _font(text.size), 0.5 * text.is_bold
    anchor = {"start": "ls", "middle": "ms", "end": "rs"}[text.anchor]
    left, top, right, bottom = map(int, font.getbbox(text.words, anchor=anchor, stroke_width=1))
    mask, (x, y) = Image.new("L", (right - left, bottom - top)), _pixel(text.place)
    ImageDraw.Draw(mask).text((-left, -top), text.words, 255, font, anchor, stroke_width=stroke)
    if text.runs_upward:
        return mask.transpose(Image.Transpose.ROTATE_90), (x + top, y - right)
    return mask, (x + left, y + top)


def _mask(shape: Line | Area | Dot) -> tuple[Image.Image, tuple[int, int]]:
    places = [shape.place] if isinstance(shape, Dot) else shape.places
    reach = 1 + getattr(shape, "radius", 0) + getattr(shape, "width", 0)
    xs, ys = zip(*places, strict=True)
    left, top = _pixel((min(xs) - reach, min(ys) - reach))
    right, bottom = _pixel((max(xs) + reach, max(ys) + reach))
    mask = Image.new("L", (_SAMPLES * (right - left), _SAMPLES * (bottom - top)))
    pen, scale = ImageDraw.Draw(mask), _SAMPLES * _PIXELS_A_POINT

    def sampled(places: Sequence[Place]) -> list[Place]:
        return [(x * scale - _SAMPLES * left, y * scale - _SAMPLES * top) for x, y in places]

    if isinstance(shape, Dot):
        pen.circle(sampled(places)[0], shape.radius * scale, 255)
    elif isinstance(shape, Area):
        pen.polygon(sampled(places), round(255 * shape.opacity))
    else:
        for stroke in _dashed(places, shape.dashes) if shape.dashes else [places]:
            width = round(shape.width * scale)
            pen.line(sampled(stroke), round(255 * shape.opacity), width, joint="curve")
    return mask.reduce(_SAMPLES), (left, top)


def _dashed(places: Sequence[Place], dashes: Sequence[float]) -> Iterator[list[Place]]:
    """The dashes along a line, each with the corners that it turns."""
    lengths = cycle(dashes)
    piece, left, is_dash = [places[0]], next(lengths), True
    for start, end in pairwise(places):
        while left < (distance := math.dist(start, end)):
            share = left / distance
            start = start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])
            if is_dash:
                yield [*piece, start]
            piece, left, is_dash = [start], next(lengths), not is_dash
        piece.append(end)
        left -= distance
    if is_dash:
        yield piece
