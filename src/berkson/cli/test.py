"""`berkson test`"""

from typing import Any

from berkson.cli.output import print_record
from berkson.model.model import load
from berkson.report.results import format_result_text


def run_command(arguments: dict[str, Any]) -> int:
    model, source, as_json = load(arguments.pop("model")), arguments.pop("file", None), arguments.pop("json", False)
    print_record(model.test_terms(source, **arguments).to_dict(), as_json, format_result_text)
    return 0
