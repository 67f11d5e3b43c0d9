"""Turns runs into a training set."""
