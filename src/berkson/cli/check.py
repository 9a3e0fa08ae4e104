"""`berkson check`"""

from typing import Any

from berkson.cli.output import print_record
from berkson.model.checking import check_fit
from berkson.model.options import FitOptions
from berkson.report.fits import format_check


def run_command(arguments: dict[str, Any]) -> int:
    source, as_json = arguments.pop("file"), arguments.pop("json", False)
    record = check_fit(source, FitOptions(**arguments))
    print_record(record, as_json, format_check)
    return 0 if record["agrees"] else 1
