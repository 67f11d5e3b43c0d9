"""Benchmarks that their own official harness runs and grades: BFCL and τ²-bench."""
