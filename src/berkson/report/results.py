"""Tables of tests and effects, as text and as HTML. Both take the record of `ResultTable.to_dict`."""

from typing import Any

from berkson.report.fits import format_notes
from berkson.report.summary import Cells, Record, format_html_paragraph, format_html_table, make_headings
from berkson.report.text import escape_control_characters, format_table

_FORMAT_SPECS = {"estimate": "z#.5g", "statistic": "z.2f", "df": ",", "p_value": "#.3g"} | dict.fromkeys(
    ("std_error", "lower", "upper", "vif", "odds_ratio", "odds_ratio_low", "odds_ratio_high"), "z#.4g"
)


def format_result_text(table: Record) -> str:
    cells = _format_cells(table)
    alignments = "".join(">" if key in _FORMAT_SPECS else "<" for key in _list_keys(table))
    text = f"{escape_control_characters(table['title'])}\n{format_table(cells, alignments)}"
    return "\n\n".join(filter(None, [text, format_notes(table["notes"])]))


def format_result_html(table: Record) -> str:
    headings, *rows = _format_cells(table)
    return "\n".join([format_html_table(rows, headings, table["title"]), *map(format_html_paragraph, table["notes"])])


def _list_keys(table: Record) -> list[str]:
    """Omit the columns that are empty, and the class of a binary model, which is in the title."""
    records = table["records"]
    keys = [key for key in (records[0] if records else ()) if any(record[key] is not None for record in records)]
    return [key for key in keys if key != "class" or len({record[key] for record in records}) > 1]


def _format_cells(table: Record) -> Cells:
    keys, degrees = _list_keys(table), table["degrees_of_freedom"]
    headings = make_headings(table) | {"std_error": "std err", "p_value": "p", "vif": "VIF", "z": "z"}
    headings |= {"odds_ratio": "odds ratio", "odds_ratio_low": headings["lower"], "odds_ratio_high": headings["upper"]}
    headings["statistic"] = "chi-squared" if degrees is None else f"F(df, {degrees})"
    rows = [[_format_cell(key, record[key]) for key in keys] for record in table["records"]]
    return [[escape_control_characters(headings.get(key, key)) for key in keys], *rows]


def _format_cell(key: str, value: Any) -> str:
    if value is None:
        return ""
    if key not in _FORMAT_SPECS:
        return escape_control_characters(f"{value:.10g}" if isinstance(value, float) else value)
    return "<0.0001" if key == "p_value" and value < 1e-4 else format(value, _FORMAT_SPECS[key]).removesuffix(".")
