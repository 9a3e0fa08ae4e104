"""What follows a fit: tests, intervals, effects and diagnostics, from a model and rows that the caller supplies."""
