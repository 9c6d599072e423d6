"""Fit a slow model's parameters to targets: the best point, and a posterior."""

from bayesdtr.calibration import targets as targets
