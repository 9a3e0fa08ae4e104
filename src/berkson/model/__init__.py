"""From a table to a fitted `Model`, and from a model to scores, a file or source code."""
