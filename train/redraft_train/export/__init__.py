"""Turns a saved step or an adapter into a Hugging Face folder."""
