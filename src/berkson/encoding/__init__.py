"""Type inference and terms: typed columns -> design matrix."""
