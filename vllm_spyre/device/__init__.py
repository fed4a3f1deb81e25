"""Models on a card or a CPU. Imports torch and ibm-fms, never vLLM."""
