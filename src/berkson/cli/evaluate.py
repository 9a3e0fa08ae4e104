"""`berkson evaluate`"""

from typing import Any

from berkson.cli.output import print_record
from berkson.model.model import load
from berkson.report.fits import format_evaluation


def run_command(arguments: dict[str, Any]) -> int:
    model, source, as_json = load(arguments.pop("model")), arguments.pop("file"), arguments.pop("json", False)
    print_record(model.evaluate(source, **arguments), as_json, format_evaluation)
    return 0
