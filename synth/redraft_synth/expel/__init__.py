"""ExpeL (arXiv 2308.10144): rules and examples from an agent's attempts at training tasks."""
