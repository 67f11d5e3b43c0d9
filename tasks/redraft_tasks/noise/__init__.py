"""What tool tasks and harnesses share of noise: its settings, its faults and its figures."""
