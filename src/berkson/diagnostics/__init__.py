"""Separation, collinearity and outlier diagnostics on a `Dataset`."""
