"""Matching user-supplied names to a source's column names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from berkson.io.values import normalize_text
from berkson.report.text import format_list


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", normalize_text(name))


def find_columns(requested: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the match in `names` for each requested name: exact, or else unique after normalization."""
    name_counts, requested = Counter(names), list(requested)
    unmatched_names = [] if name_counts.keys() >= set(requested) else sorted(name_counts.keys() - requested)
    by_normalized_name: dict[str, list[str]] = {}
    for name in unmatched_names:
        by_normalized_name.setdefault(normalize_column_name(name), []).append(name)
    result = []
    for name in requested:
        matches = [name] if name in name_counts else by_normalized_name.get(normalize_column_name(name), [])
        if len(matches) != 1:
            suggestion = find_nearest_name(name, unmatched_names)
            hint = f"did you mean {suggestion!r}?" if suggestion else f"the columns are {format_list(names)}"
            if "," in name and all(part.strip() in name_counts for part in name.split(",")):
                hint = "specify each name separately"
            raise ValueError(f"there is no column {name!r}; {hint}")
        if name_counts[matches[0]] > 1:
            raise ValueError(f"{name_counts[matches[0]]} columns are named {matches[0]!r}; make the names unique")
        result.append(matches[0])
    return result


def find_nearest_name(name: str, names: Sequence[str]) -> str | None:
    from difflib import get_close_matches

    candidates = {normalize_column_name(other): other for other in names}
    return next((candidates[match] for match in get_close_matches(normalize_column_name(name), candidates, n=1)), None)
