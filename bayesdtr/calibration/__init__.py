"""Fit a slow model's parameters to targets: the best point, and a posterior."""
