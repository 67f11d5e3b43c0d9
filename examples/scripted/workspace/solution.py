import statistics

import throws

mean = statistics.fmean(row["distance"] for row in throws.read("train.csv"))
throws.write(lambda row: mean)
