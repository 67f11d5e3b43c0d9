"""All that differs between vLLM, transformers and llama.cpp."""
