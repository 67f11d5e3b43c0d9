"""Recipes, which compose the stages."""
