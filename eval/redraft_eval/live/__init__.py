"""The live view of runs. It only reads what they store, so any machine can show it."""
