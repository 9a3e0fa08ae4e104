"""The report's section on the data: the rows used, held out and dropped, and the variables."""

import numpy as np

from berkson.data.matrices import Integers
from berkson.data.soft_labels import split_soft_labels
from berkson.encoding.design import make_row_filter
from berkson.encoding.proportions import read_labels
from berkson.encoding.row_filter import read_weights
from berkson.inference.distributions import ChiSquaredTest
from berkson.inference.grouping import MIN_GROUP_SIZE, WeightedRows
from berkson.io.table import Table
from berkson.model.families import describe_target
from berkson.model.report.rows import ReportRows, format_number
from berkson.report.summary import MAX_TERMS, format_html_paragraph, format_html_table, format_p_value
from berkson.report.text import format_count, format_list

Outcomes = tuple[Integers, WeightedRows]  # class indices, with their weights

_MAX_CLASS_COLUMNS = 8
_MIN_EXPECTED_COUNT = 5  # the usual condition for Pearson's test


def render_data(rows: ReportRows) -> list[str]:
    training, encoder = rows.training, rows.encoder
    used_count, dropped_count = rows.model.details["rows_used"], rows.model.details["rows_dropped"]
    used = training.partition.labels, rows.make_weights(training.partition.weights, len(training.partition.labels))
    dropped = _read_dropped_outcomes(rows)
    groups: list[tuple[str, int, Outcomes | None]] = [("Used for the fit", used_count, used)]
    if encoder.strata:
        groups.append(("In strata with one class", sum(map(len, rows.tables)) - used_count, None))
    if holdout := training.holdout:
        outcomes = holdout.labels, rows.make_weights(holdout.weights, len(holdout.labels))
        groups.append(("Held out", holdout.metrics.rows, outcomes))
    groups.append(("Dropped from the fit", dropped_count, dropped))
    if holdout and holdout.rows_skipped:
        groups.append(("Held out, but not scored", holdout.rows_skipped, None))

    class_count = len(rows.model.classes)
    classes = [1] if class_count == 2 else list(range(class_count))[:_MAX_CLASS_COLUMNS]
    cells = [[name, f"{count:,}", *_format_rates(outcomes, classes, class_count)] for name, count, outcomes in groups]
    headings = ["", "rows", *map(rows.format_class, classes)]
    if encoder.weight_type in ("counts", "trials"):
        headings.insert(2, "observations")
        for row, (_, _, group) in zip(cells, groups, strict=True):
            row.insert(2, f"{group[1].counts.sum():,.0f}" if group else "")
    paragraphs = [f"Source: {format_list(training.source_names)}."] if training.source_names else []
    paragraphs.append(describe_target(encoder))
    if encoder.weights:
        kind = "sampling weights" if encoder.weight_type == "sampling" else encoder.weight_type
        paragraphs.append(f"Rates, quartiles and metrics are weighted by the {kind} in {encoder.weights}.")
    parts = list(map(format_html_paragraph, paragraphs))
    parts.append(format_html_table(cells, headings))
    if dropped_count:
        parts += map(format_html_paragraph, [_describe_missing(rows), _compare_outcomes(used, dropped, class_count)])
    return parts


def _read_dropped_outcomes(rows: ReportRows) -> Outcomes:
    """Return the outcomes of the dropped rows that have one of the model's classes and a positive weight."""
    encoder, labels, weights = rows.encoder, [], []
    row_filter = make_row_filter(encoder, rows.training.roles.required_columns)
    for table in rows.training.chunks:
        codes = read_labels(encoder, table)
        row_weights = read_weights(table, encoder.weights) if encoder.weights else np.ones(len(table))
        is_known = ~row_filter.select_rows(table)[0] & (codes >= 0) & (row_weights > 0)
        labels.append(codes[is_known])
        weights.append(row_weights[is_known])
    outcomes = np.concatenate(labels), np.concatenate(weights)
    if encoder.has_soft_labels:
        outcomes = split_soft_labels(*outcomes)[1:]
    return outcomes[0], rows.make_weights(outcomes[1], 0)


def _compute_rates(outcomes: Outcomes, class_count: int) -> np.ndarray:
    return np.bincount(outcomes[0], outcomes[1].weights, class_count) / float(outcomes[1].weights.sum())


def _format_rates(outcomes: Outcomes | None, classes: list[int], class_count: int) -> list[str]:
    if outcomes is None or outcomes[1].counts.sum() < MIN_GROUP_SIZE:
        return [""] * len(classes)
    return [f"{rate:.{1 if rate >= 0.01 else 3}%}" for rate in _compute_rates(outcomes, class_count)[classes]]


def _compare_outcomes(used: Outcomes, dropped: Outcomes, class_count: int) -> str:
    """Describe Pearson's test that the dropped rows have the class distribution of those used."""
    subject = "event rate" if class_count == 2 else "class distribution"
    if dropped[1].counts.sum() < MIN_GROUP_SIZE:
        return f"Fewer than {MIN_GROUP_SIZE} dropped rows have a known outcome, so their {subject} is not shown."
    sizes = np.array([rows.compute_effective_sizes(np.zeros_like(labels)) for labels, rows in (used, dropped)])
    observed = sizes * [_compute_rates(outcomes, class_count) for outcomes in (used, dropped)]
    observed = observed[:, observed.any(axis=0)]
    expected = sizes * observed.sum(axis=0) / sizes.sum()
    test = ChiSquaredTest("Pearson", float(((observed - expected) ** 2 / expected).sum()), observed.shape[1] - 1)
    evidence = f"{len(dropped[0]):,} with a known outcome; Pearson's test, for independent rows: "
    evidence += format_p_value(test.p_value)
    if expected.min() < _MIN_EXPECTED_COUNT:
        evidence += f"; approximate, since an expected count is below {_MIN_EXPECTED_COUNT}"
    if test.p_value < 0.05:
        return f"The {subject} of the dropped rows differs ({evidence}), so the model may not apply to rows like them."
    return f"The {subject} of the dropped rows does not differ detectably from that of the rows used ({evidence})."


def _count_missing_values(tables: list[Table], name: str) -> int:
    masks = (table.get_missing_mask(name) for table in tables if name in table.columns)
    return sum(int(mask.sum()) for mask in masks if mask is not None)


def _describe_missing(rows: ReportRows) -> str:
    chunks, weights = rows.training.chunks, rows.encoder.weights
    names = make_row_filter(rows.encoder, rows.training.roles.required_columns).required_columns
    counts = {f"{name} is missing": _count_missing_values(chunks, name) for name in names}
    if weights:
        counts[f"{weights} is 0"] = sum(int((read_weights(table, weights) == 0).sum()) for table in chunks)
    causes = [f"{cause} ({count:,})" for cause, count in sorted(counts.items(), key=lambda item: -item[1]) if count]
    return f"Rows were dropped where {format_list(causes)}."


def render_variables(rows: ReportRows) -> list[str]:
    cells = []
    for node in list(rows.values)[:MAX_TERMS]:
        if (levels := rows.list_levels(node)) is not None:
            description = [format_count(len(levels), "level"), "", "", ""]
        else:
            quantiles = rows.quantiles[node]
            description = ["numeric", *(map(format_number, quantiles[1:4]) if quantiles else [""] * 3)]
        missing_count = _count_missing_values(rows.training.chunks, node.name)
        treatment = "" if not missing_count else " dropped" if node.fill_value is None else " imputed"
        cells.append([node.name, *description, f"{missing_count:,}{treatment}"])
    if not cells:
        return []
    table = format_html_table(cells, ["", "type", "lower quartile", "median", "upper quartile", "missing"])
    omitted_count = len(rows.values) - len(cells)
    return [table, format_html_paragraph(f"{omitted_count:,} more variables are not shown." if omitted_count else "")]
