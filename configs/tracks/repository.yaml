# The defaults for `redraft solve` on a folder.
rounds: 8
calls_per_round: 50
compact_at: 100000
plateau: 4
