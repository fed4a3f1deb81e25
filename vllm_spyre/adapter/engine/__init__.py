"""One step of the engine: schedule, run, sample."""
