# agent-reflex-8b, also evaluated on the paper's five benchmarks. It needs their harnesses, a user and a judge.
extends: agent-reflex-8b
# Set eval.roles.user.model and .base_url, which also serve the held-out tasks, and the same of eval.roles.judge.
tracks:  # Clean, and the mean of as many runs as the paper's.
  vitabench: {seeds: 4}
  tau2: &three_runs {seeds: 3}
  bfcl: *three_runs
  acebench: *three_runs
  toolsandbox: *three_runs
