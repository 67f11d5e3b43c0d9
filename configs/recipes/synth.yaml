# A training set from all built-in tables and problem families, by the rule-based teacher.
train_tasks:
  variants: 12
rollouts:
  rounds: 6
