"""Reflexion and ExpeL on tool tasks: the two baselines that need no training."""
