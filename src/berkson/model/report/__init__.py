"""The sections of the HTML report, each as a list of HTML fragments. They show aggregates, never single rows."""
