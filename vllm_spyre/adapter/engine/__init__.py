"""One step of the engine: run it, and sample."""
