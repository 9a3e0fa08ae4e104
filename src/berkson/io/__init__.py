"""Files and data frames -> chunks of typed columns."""
