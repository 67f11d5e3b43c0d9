# The defaults of `redraft ask`: one question, of any endpoint, so no sampling field is sent.
profile: default
rounds: 3
calls_per_round: 20
hours: 1
accept_at: 90
plausible_at: 70
compact_at: 64000
