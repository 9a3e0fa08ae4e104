"""`berkson contrast`"""

from collections import defaultdict
from typing import Any

from berkson.cli.output import print_record
from berkson.model.model import load
from berkson.report.results import format_result_text


def run_command(arguments: dict[str, Any]) -> int:
    model, as_json = load(arguments.pop("model")), arguments.pop("json", False)
    is_multinomial = len(model.coef) > 1
    weights = _parse_weights("--term", arguments.pop("term"), is_multinomial)
    if denominator := _parse_weights("--denominator", arguments.pop("denominator", []), is_multinomial):
        result = model.estimate_ratio(weights, denominator, **arguments)
    else:
        result = model.estimate_contrast(weights, **arguments)
    print_record(result.to_dict(), as_json, format_result_text)
    return 0


def _parse_weights(option: str, occurrences: list[list[str]], is_multinomial: bool) -> dict[Any, float]:
    weights = defaultdict[Any, float](float)
    for *names, weight in occurrences:
        try:
            weights[names[0] if len(names) == 1 else (names[0], names[1])] += float(weight)
        except (IndexError, ValueError):
            names = []
        if len(names) != 1 + is_multinomial:
            raise ValueError(f"{option} takes {'a class, a' if is_multinomial else 'a'} term and a numeric weight")
    return weights
