"""`berkson demo`"""

from typing import Any

from berkson.cli.output import print_record
from berkson.model.checking import run_demo
from berkson.report.fits import format_demo


def run_command(arguments: dict[str, Any]) -> int:
    record = run_demo()
    print_record(record, arguments.get("json", False), format_demo)
    return 0 if record["agrees"] else 1
