"""Work on other machines: cases through Ray, and stages through Slurm."""
