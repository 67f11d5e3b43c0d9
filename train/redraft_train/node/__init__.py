"""Checks of a GPU node, for `redraft doctor --gpu`."""
