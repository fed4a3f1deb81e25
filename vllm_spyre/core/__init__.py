"""Decisions that need neither torch nor vLLM."""
