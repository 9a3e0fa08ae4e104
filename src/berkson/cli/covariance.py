"""`berkson covariance`"""

import sys
from typing import Any

from berkson.cli.csv_output import format_header, format_numbers, format_texts
from berkson.io.values import format_value
from berkson.model.model import load
from berkson.report.predictions import format_csv_rows


def run_command(arguments: dict[str, Any]) -> int:
    summary = load(arguments["model"]).summary()
    summary.get_theta_covariance()  # raises the reason if there is none
    names, covariance = summary.terms, summary.covariance
    assert covariance is not None
    if summary.coef.ndim > 1:
        names = [f"{term} [{format_value(label)}]" for label in summary.classes[1:] for term in names]
    rows = format_csv_rows([format_texts(names), *map(format_numbers, covariance)])
    sys.stdout.write(format_header(["term", *names]) + rows)
    return 0
