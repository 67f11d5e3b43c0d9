"""Strategies, which decide what each round starts from."""
