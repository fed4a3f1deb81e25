"""Finding a model's files, and describing the model to vLLM."""
