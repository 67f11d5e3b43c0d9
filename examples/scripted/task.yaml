format: 1
source: simulated-throws
candidate: solution.py
run: python solution.py
outputs: [predictions.csv]
score: python private/score.py validation
grade: python private/score.py test
metric: RMSE
worst: 8
best: 0
training_table: {path: data/train.csv, target: distance}
limits: {seconds: 30}
