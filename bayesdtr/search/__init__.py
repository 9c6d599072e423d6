"""Sequential search over a parameter space."""
