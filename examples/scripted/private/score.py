import csv
import math
import sys
from pathlib import Path


def read(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


answers = read("private/answers.csv")
try:
    given = {row["id"]: float(row["distance"]) for row in read("output/predictions.csv")}
    # All rows are checked, so that being valid says nothing about the split.
    misses = [(row["split"], given[row["id"]] - float(row["distance"])) for row in answers]
    is_valid = all(abs(miss) < 1e9 for _, miss in misses)
except (KeyError, TypeError, ValueError, csv.Error):
    is_valid = False
if is_valid:
    squares = [miss**2 for split, miss in misses if split == sys.argv[1]]
    print(math.sqrt(sum(squares) / len(squares)))
else:
    print("invalid: predictions.csv needs `id,distance`, with a number for each test row")
