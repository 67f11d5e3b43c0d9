# The defaults for scripted tasks, and for a teacher that writes tasks.
rounds: 1,2,4,8,16,32
hours: 5
calls_per_round: 100
compact_at: 100000
plateau: 4
