"""The statistics table, as text for an 80-column terminal and as HTML.

Both take the record of `Summary.to_dict` or `MarginalEffects.to_dict`.
"""

import textwrap
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from berkson.report.text import WIDTH, escape_control_characters, format_table

Record = Mapping[str, Any]
Cells = list[list[str]]

MAX_TERMS = 200  # The display limit for each class. The records hold every term.

_HEADINGS = {
    "coef": "coef",
    "effect": "effect",
    "kind": "kind",
    "std_error": "std err",
    "z": "z",
    "p_value": "p",
    "odds_ratio": "odds ratio",
    "odds_ratio_low": "lower",
    "odds_ratio_high": "upper",
    "effect_low": "lower",
    "effect_high": "upper",
}
_STATISTIC_LABELS = {
    "log_likelihood": "Log likelihood",
    "deviance": "Deviance",
    "null_deviance": "Null deviance",
    "aic": "AIC",
    "bic": "BIC",
    "mcfadden_r2": "McFadden's R2",
}


def format_text(record: Record) -> str:
    """Format the coefficient table, the goodness-of-fit statistics and the notes."""
    parts = []
    for title, cells, footer in _generate_sections(record):
        parts.append("\n".join(filter(None, [_wrap_text(title), _format_table_to_width(cells), footer])))
    if statistics := _format_statistics(record):
        half = (len(statistics) + 1) // 2
        second_half = [*statistics[half:], ["", ""]]
        pairs = [[*left, "", *right] for left, right in zip(statistics[:half], second_half, strict=False)]
        parts.append("\n".join(filter(None, [format_table(pairs, "<><<"), *map(_wrap_text, _format_tests(record))])))
    parts.append("\n".join(map(_wrap_text, record["notes"])))
    return "\n\n".join(filter(None, parts))


def format_html(record: Record) -> str:
    """Format the same content as an HTML fragment."""
    parts = []
    for title, cells, footer in _generate_sections(record):
        parts += [format_html_table(cells[1:], cells[0], title), format_html_paragraph(footer)]
    if statistics := _format_statistics(record):
        parts += [format_html_table(statistics), *map(format_html_paragraph, _format_tests(record))]
    parts += map(format_html_paragraph, record["notes"])
    return "\n".join(filter(None, parts))


def format_html_table(rows: Cells, headings: list[str] | None = None, caption: str = "") -> str:
    """Format a table whose first column holds the row headers. Every cell is escaped."""
    lines = ["<table>"]
    if caption:
        lines.append(f"<caption>{_escape_html(caption)}</caption>")
    if headings:
        lines.append("<thead><tr>" + "".join(f"<th>{_escape_html(cell)}</th>" for cell in headings) + "</tr></thead>")
    for name, *cells in rows:
        values = "".join(f"<td>{_escape_html(cell)}</td>" for cell in cells)
        lines.append(f'<tr><th scope="row">{_escape_html(name)}</th>{values}</tr>')
    return "\n".join([*lines, "</table>"])


def format_html_paragraph(text: str) -> str:
    return f"<p>{_escape_html(text)}</p>" if text else ""


def _escape_html(text: str) -> str:
    from html import escape

    # Notebooks typeset whatever lies between two dollar signs, unless an element comes between them.
    return escape(escape_control_characters(text)).replace("$", "<span>$</span>")


def _generate_sections(record: Record) -> Iterator[tuple[str, Cells, str]]:
    """Yield each class's title, its cells with their headings, and a footer that counts omitted terms."""
    for label, group in groupby(record["terms"], lambda term: term["class"]):
        terms = list(group)
        displayed = terms if len(terms) <= MAX_TERMS else [term for term in terms if term.get("coef") != 0][:MAX_TERMS]
        keys = [key for key in _HEADINGS if key in terms[0] and (key != "kind" or terms[0][key])]
        headings = [make_headings(record).get(_HEADINGS[key], _HEADINGS[key]) for key in keys]
        cells = [["", *headings], *(_format_term(term, keys) for term in displayed)]
        if "title" in record:
            title = record["title"]
        elif record.get("goodness_of_fit"):  # the target counts events, or is their proportion
            title = f"Log odds of an event in {record['target'] or 'the target'}"
        elif "base" in record:
            outcome = f"{record['target']} = {label}" if record.get("target") else label
            title = f"Log odds of {outcome} against {record['base']}"
        else:
            title = f"Average marginal effects on the probability of {label}"
        if "odds_ratio_low" in keys:
            title += "; the limits are of the odds ratio"
        omitted_count = len(terms) - len(displayed)
        yield title, cells, f"{omitted_count:,} more terms are not shown." if omitted_count else ""


def make_headings(record: Record) -> dict[str, str]:
    """Return the headings of the statistic and the bounds, which depend on the distribution and the level."""
    tail = 50 * (1 - record["confidence_level"])
    statistic = "z" if record["degrees_of_freedom"] is None else "t"
    return {"z": statistic, "lower": f"[{tail:.10g}%", "upper": f"{100 - tail:.10g}%]"}


def _format_term(term: Record, keys: list[str]) -> list[str]:
    name = escape_control_characters(term["term"])
    if term.get("is_reference"):
        return [name, "reference", *("1" * (key == "odds_ratio") for key in keys[1:])]
    if term["aliased"]:
        return [name, "aliased", *[""] * (len(keys) - 1)]
    # Without standard errors, there is space for more digits of the estimates.
    digits = {keys[0]: 5 if "std_error" in term else 9, "p_value": 3}
    format_specs = {key: f"z#.{digits.get(key, 4)}g" for key in keys} | {"z": "z.2f"}
    # A column in small units has ratios such as 1.00062 to 1.00119, which four digits would both show as 1.001.
    if 0 < max(abs(term.get(key) or 0) for key in ("coef", "coef_low", "coef_high")) < 0.01:
        format_specs |= {key: ".5f" for key in keys if key.startswith("odds_ratio")}
    cells = [name]
    for key in keys:
        if key == "kind":
            cells.append(term[key])
        elif term[key] is not None:
            cells.append(_format_number(term[key], format_specs[key], key))
        else:  # an odds ratio can overflow where its logarithm does not
            cells.append("" if term[key.replace("odds_ratio", "coef")] is None else "inf")
    return cells


def _format_number(value: float, format_spec: str, key: str) -> str:
    if key == "p_value" and value < 1e-4:
        return "<0.0001"
    text = format(value, format_spec)
    # An odds ratio in scientific notation needs only two significant digits.
    return f"{value:.1e}" if "e" in text and key.startswith("odds_ratio") else text.removesuffix(".")


def _format_table_to_width(cells: Cells) -> str:
    """Format a table in WIDTH columns, moving each name that is too long onto its own line."""
    name_width = WIDTH - sum(2 + max(map(len, column)) for column in list(zip(*cells, strict=True))[1:])
    lines = format_table([[name if len(name) <= name_width else "", *values] for name, *values in cells]).split("\n")
    return "\n".join(
        line if len(name) <= name_width else f"{_wrap_text(name)}\n{line}"
        for (name, *_), line in zip(cells, lines, strict=True)
    )


def _format_statistics(record: Record) -> Cells:
    return [[name, f"{record[key]:z.4f}"] for key, name in _STATISTIC_LABELS.items() if record.get(key) is not None]


def _format_tests(record: Record) -> list[str]:
    return [_format_test(record[key]) for key in ("test", "proportional_odds_test") if record.get(key)]


def format_p_value(p_value: float) -> str:
    text = _format_number(p_value, ".3g", "p_value")
    return text.replace("<", "p < ") if text.startswith("<") else f"p = {text}"


def _format_test(test: Record) -> str:
    if "denominator_degrees" in test:
        distribution = f"F {test['statistic']:.2f} on {test['degrees']} and {test['denominator_degrees']} df"
    else:
        distribution = f"chi-squared {test['statistic']:.2f} on {test['degrees']} df"
    return f"{test['name']} test: {distribution}, {format_p_value(test['p_value'])}"


def _wrap_text(text: str) -> str:
    return textwrap.fill(escape_control_characters(text), WIDTH, break_on_hyphens=False)
