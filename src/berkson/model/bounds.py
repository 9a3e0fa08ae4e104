"""The `bounds` option of a table fit: from the names of terms to the columns of the design matrix."""

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from berkson.encoding.encoder import Encoder
from berkson.encoding.roles import Names
from berkson.errors import format_option
from berkson.io.names import find_nearest_name
from berkson.solvers.bounds import Bounds

BoundsOption = Mapping[str, tuple[float | None, float | None]] | Names | None


def resolve_bounds(option: BoundsOption, encoder: Encoder) -> Bounds | None:
    """A name is a coefficient's or, for all of its coefficients, a term's. The former takes precedence."""
    if not (intervals := parse_bounds(option)):
        return None
    spans = {term.name: span for term, span in zip(encoder.features, encoder.spans, strict=True)}
    spans |= {name: slice(index, index + 1) for index, name in enumerate(encoder.column_names)}
    for name in intervals:
        if name not in spans:
            hint = f"; did you mean {nearest!r}?" if (nearest := find_nearest_name(name, list(spans))) else ""
            raise ValueError(f"{format_option('bounds')} names {name!r}, which is not a term of the model{hint}")
    bounds = Bounds(np.full(len(encoder.column_names), -inf), np.full(len(encoder.column_names), inf))
    for name in sorted(intervals, key=lambda name: spans[name].start - spans[name].stop):
        bounds.lower[spans[name]], bounds.upper[spans[name]] = intervals[name]
    return bounds


def parse_bounds(option: BoundsOption) -> dict[str, tuple[float, float]]:
    """Return the lower and upper bound for each name, from a mapping or from "COL=LOWER:UPPER" strings."""
    if isinstance(option, Mapping):
        return {str(name): _parse_interval(str(name), interval) for name, interval in option.items()}
    parts = [str(text).rpartition("=") for text in ([option] if isinstance(option, str) else option or ())]
    return {name: _parse_interval(name or interval, interval.split(":")) for name, _, interval in parts}


def _parse_interval(name: str, interval: Any) -> tuple[float, float]:
    try:
        pairs = zip(interval.split(":") if isinstance(interval, str) else interval, (-inf, inf), strict=True)
        lower, upper = (default if value in (None, "") else float(value) for value, default in pairs)
    except (TypeError, ValueError):
        raise ValueError(
            f"{format_option('bounds')} needs a lower and an upper bound for {name!r}, as in age=-1:1 or age=0:"
        ) from None
    if not (lower <= upper and lower < inf and upper > -inf):
        raise ValueError(f"{format_option('bounds')} for {name!r} contain no number: from {lower} to {upper}")
    return lower, upper
