"""The programs that confine a process."""
