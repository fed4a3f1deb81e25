"""What the operator set, and what the host has."""
