"""Prices of calls, and the spending cap."""
