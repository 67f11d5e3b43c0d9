"""Turns runs into figures."""
