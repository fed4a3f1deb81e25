"""vLLM's scheduler, steered by our plans."""
