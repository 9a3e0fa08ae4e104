"""Standard errors, confidence intervals, tests, marginal effects and metrics."""
