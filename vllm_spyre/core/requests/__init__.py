"""The bounds on one request's body and work."""
