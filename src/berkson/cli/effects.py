"""`berkson effects`"""

from typing import Any

from berkson.cli.output import print_record
from berkson.model.model import load
from berkson.report.results import format_result_text


def run_command(arguments: dict[str, Any]) -> int:
    model, source, as_json = load(arguments.pop("model")), arguments.pop("file"), arguments.pop("json", False)
    levels = {node.name: getattr(node, "levels", ()) for node in model.encoder.inputs}
    at: dict[str, list[str]] = {}
    for name, separator, values in (text.partition("=") for text in arguments.pop("at", ())):
        if not separator:
            raise ValueError("--at needs a variable and its values, as in age=30,40")
        at.setdefault(name, []).extend([values] if values in levels.get(name, ()) else values.split(","))
    if not arguments.pop("probabilities", False):
        table = model.estimate_effects(source, at=at, **arguments)
    elif arguments.keys() & {"variables", "contrast"}:
        raise ValueError("--probabilities compares nothing: omit --variables and --contrast")
    else:
        table = model.estimate_probabilities(source, at=at, **arguments)
    print_record(table.to_dict(), as_json, format_result_text)
    return 0
