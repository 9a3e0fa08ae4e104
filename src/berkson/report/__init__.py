"""Rendering of JSON-compatible records as text tables, plots and the HTML report."""
