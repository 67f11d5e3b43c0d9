"""C++ problems, among them those of Frontier-CS."""
