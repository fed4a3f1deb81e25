"""From vLLM's arguments to its config. `pipeline.py` has the whole line."""
