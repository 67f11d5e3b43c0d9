"""Tasks on which an agent works with a shell and files: C++ problems and MLE-bench."""
