"""The judge for C++17 problems in Frontier-CS's layout."""
