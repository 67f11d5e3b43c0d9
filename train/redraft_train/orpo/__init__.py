"""On-Policy Reflective Policy Optimization. It is not the preference method of that name."""
