"""Analyses described in TOML files, whose keys mirror the Python names."""
