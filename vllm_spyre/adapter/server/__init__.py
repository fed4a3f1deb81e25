"""What stands around vLLM's HTTP routes."""
