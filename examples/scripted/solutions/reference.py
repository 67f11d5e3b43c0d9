import math

import throws


def in_a_vacuum(row):
    return row["speed"] ** 2 * math.sin(math.radians(2 * row["angle"]))


train = throws.read("train.csv")
scale = sum(row["distance"] for row in train) / sum(map(in_a_vacuum, train))
throws.write(lambda row: scale * in_a_vacuum(row))
