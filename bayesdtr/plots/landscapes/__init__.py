"""Plots of a function over a space of parameters, such as the value of each regime."""
