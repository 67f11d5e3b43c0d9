"""Starts and runs the processes of a training, one for each GPU."""
