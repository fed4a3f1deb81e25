"""`vllm-spyre verify`: serve a few requests, hold the answers to transformers, and write one report."""
