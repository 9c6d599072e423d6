"""Dynamic treatment regimes: studies, value estimators and inference on the optimum."""
