"""The order of the report's sections, and those that describe the model and its fit."""

from functools import partial
from typing import Any

from berkson.io.values import format_value
from berkson.model.report.contrasts import list_odds_ratios
from berkson.model.report.data import render_data, render_variables
from berkson.model.report.effects import render_boundary, render_effect_curves, render_odds_ratios
from berkson.model.report.performance import get_performance_title, render_performance
from berkson.model.report.rows import MAX_VARIABLES, ReportRows
from berkson.model.training import Training
from berkson.report import plots
from berkson.report.fits import format_cost_cells, format_headline, format_title, get_remaining_notes
from berkson.report.html import PlotFunction, render_document, render_figures
from berkson.report.results import format_result_html
from berkson.report.summary import MAX_TERMS, format_html, format_html_paragraph, format_html_table

_MAX_TABLES = 20  # one for each class


def render_report(training: Training) -> str:
    rows = ReportRows(training)
    record, contrasts = rows.model.record(), list_odds_ratios(rows)
    introduction = format_headline(record).split("\n")
    if rows.encoder.formula:
        introduction.append(f"Formula: {rows.encoder.formula}")
    introduction += training.estimate.notes  # such as a failure to converge, which qualifies every figure
    notes = [note for note in get_remaining_notes(record) if note not in introduction]
    sections = {
        "": list(map(format_html_paragraph, introduction)),
        "Data": render_data(rows),
        get_performance_title(rows): render_performance(rows),
        "Variables": render_variables(rows),
        "Coefficients": _render_coefficients(rows),
        "Joint tests": _render_joint_tests(rows),
        "Odds ratios": render_odds_ratios(rows, contrasts),
        "Effects": render_effect_curves(rows, contrasts) + render_boundary(rows),
        "Optimization": [format_html_table(format_cost_cells(record)[:2]), render_figures(_list_fit_plots(training))],
        "Notes": list(map(format_html_paragraph, notes)),
    }
    return render_document(format_title(record), sections)


def _render_coefficients(rows: ReportRows) -> list[str]:
    table, *other_tables = rows.model.tables()
    references, width = {span.start: name for name, span in rows.encoder.list_categories()}, len(rows.summary.terms)
    terms: list[dict[str, Any]] = []
    for index, term in enumerate(table["terms"][: _MAX_TABLES * width]):
        if name := references.get(index % width - rows.summary.has_intercept):
            terms.append(term | {"term": name, "is_reference": True})
        terms.append(term)
    parts = [format_html(table | {"terms": terms}), *map(format_html, other_tables)]
    if (omitted_count := len(table["terms"]) // max(width, 1) - _MAX_TABLES) > 0:
        parts.append(format_html_paragraph(f"The tables of {omitted_count:,} more classes are not shown."))
    return parts


def _render_joint_tests(rows: ReportRows) -> list[str]:
    if not 0 < len(rows.encoder.features) <= MAX_VARIABLES:
        return []
    try:
        table = rows.model.test_terms().to_dict()
    except ValueError as reason:
        return [format_html_paragraph(f"There are no tests, because {str(reason).rstrip('.')}.")]
    if len(table["records"]) > MAX_TERMS:
        table["notes"].append(f"Of {len(table['records']):,} terms, those with the smallest p-values are shown.")
        table["records"].sort(key=lambda record: 1 if record["p_value"] is None else record["p_value"])
        del table["records"][MAX_TERMS:]
    return [format_result_html(table)]


def _list_fit_plots(training: Training) -> list[PlotFunction]:
    model, result = training.model, training.estimate.result
    functions: list[PlotFunction] = []
    if result.history:
        unit = "step" if result.options.method == "batch" else "epoch"
        functions.append(partial(plots.draw_cost_history, result.history.costs, unit))
    if search := training.estimate.cross_validation:
        classes = list(map(format_value, model.classes))
        path = search.alphas[0], search.coefs, model.terms, classes, training.dataset.scale
        functions.append(partial(plots.draw_path, *path, search.fold_losses[0], result.penalty.alpha))
    return functions
