"""Loading and running models, as far as all back ends do it alike."""
