"""A request on its way from a route to the engine."""
