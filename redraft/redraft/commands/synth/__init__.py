"""The commands under `redraft synth`."""
