# The defaults for tool tasks: Agent-Reflex's 40 turns.
rounds: 1
calls_per_round: 40
