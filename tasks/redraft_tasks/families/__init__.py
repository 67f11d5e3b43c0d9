"""The families of tasks. Each folder holds all that is particular to one."""
