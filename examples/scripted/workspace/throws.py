import csv
from pathlib import Path


def read(name):
    with Path("data", name).open() as file:
        return [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def write(predict):
    lines = [f"{row['id']:.0f},{predict(row)}\n" for row in read("test.csv")]
    Path("predictions.csv").write_text("id,distance\n" + "".join(lines))
