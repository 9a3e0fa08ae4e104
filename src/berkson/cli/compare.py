"""`berkson compare`"""

from typing import Any

from berkson.cli.output import print_record
from berkson.model.model import load
from berkson.model.post_estimation.comparison import compare_models
from berkson.report.results import format_result_text


def run_command(arguments: dict[str, Any]) -> int:
    smaller, larger = load(arguments.pop("smaller")), load(arguments.pop("larger"))
    source, as_json = arguments.pop("file", None), arguments.pop("json", False)
    print_record(compare_models(smaller, larger, source, **arguments).to_dict(), as_json, format_result_text)
    return 0
