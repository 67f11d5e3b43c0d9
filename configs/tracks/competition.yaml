# The defaults for mle-lite: MLE-bench's reference budget, as far as the machine has it.
rounds: 1,2,4,8,16
hours: 24
calls_per_round: 300
compact_at: 100000
plateau: 4
cpus: 36
memory_gib: 440
disk_gib: 200
command_seconds: 86400
