import csv


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


load_answers = read_csv
