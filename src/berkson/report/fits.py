"""Text formatting of the records of a fit, an evaluation and a cross-check."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from berkson.report.summary import format_text
from berkson.report.text import WIDTH, escape_control_characters, format_count, format_table

_METHOD_NAMES = {
    "newton": "Newton's method",
    "firth": "Firth's method",
    "batch": "batch gradient descent",
    "sgd": "stochastic gradient descent",
}
_VALIDATION_LABELS = {
    "ks": "KS",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}


def format_fit(record: Mapping[str, Any], tables: Iterable[Mapping[str, Any]]) -> str:
    parts = [format_headline(record), *map(format_text, tables), format_table(format_cost_cells(record), "<<")]
    if record["holdout"]:
        parts.append(
            f"On {record['holdout']['rows']:,} held-out rows\n" + _format_metrics(record["holdout"], record["classes"])
        )
    parts.append(format_notes(get_remaining_notes(record)))
    return "\n\n".join(filter(None, parts))


def get_remaining_notes(record: Mapping[str, Any]) -> list[str]:
    """Return the notes that the headline does not include."""
    return [note for note in record["notes"] if note != record["fallback"]]


def format_cost_cells(record: Mapping[str, Any]) -> list[list[str]]:
    return [
        ["Initial cost", f"{record['initial_cost']:.9f}"],
        ["Final cost", f"{record['final_cost']:.9f}"],
        ["Accuracy", f"{record['accuracy']:.2%} on the training rows"],
    ]


def format_title(record: Mapping[str, Any]) -> str:
    family = (
        "Ordinal logistic" if "cutpoints" in record else "Conditional logistic" if "strata" in record else "Logistic"
    )
    return f"{family} regression of {escape_control_characters(record['target'])}"


def format_headline(record: Mapping[str, Any]) -> str:
    text = f"{format_title(record)} on {record['rows_used']:,} rows"
    text += f", by {_METHOD_NAMES[record['method']]}"
    if record["method"] in ("batch", "sgd"):
        unit = "step" if record["method"] == "batch" else "epoch"
        text += f" ({format_count(record['iterations'], unit)})"
    if record["alpha"]:
        kind = {0: "L2", 1: "L1"}.get(record["l1_ratio"], f"elastic net, l1_ratio = {record['l1_ratio']:g}")
        scaled = "scaled" if record["standardize"] else "unscaled"
        text += f"\nPenalty: {kind}, alpha = {record['alpha']:.4g}, on {scaled} features"
    return f"{escape_control_characters(record['fallback'])}\n{text}" if record["fallback"] else text


def format_notes(notes: Iterable[str]) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(escape_control_characters(note)) for note in notes)


def format_evaluation(record: Mapping[str, Any]) -> str:
    title = f"{escape_control_characters(record['target'])} on {record['rows']:,} rows"
    if len(record["classes"]) == 2:
        event = escape_control_characters(record["classes"][1])
        title += f"; a probability of {record['threshold']:g} or more predicts {event}"
    return "\n\n".join(filter(None, [title, _format_metrics(record, record["classes"]), format_notes(record["notes"])]))


def _format_metrics(metrics: Mapping[str, Any], classes: list[object]) -> str:
    scalars, confusion = format_metric_cells(metrics, classes)
    return format_table(scalars, "<<") + "\n\n" + format_table(confusion)


def format_metric_cells(metrics: Mapping[str, Any], classes: list[object]) -> tuple[list[list[str]], list[list[str]]]:
    """Return the table cells of the scalar metrics, and those of the confusion matrix with its headings."""
    scalars = [
        ["Log loss", f"{metrics['log_loss']:.6f}"],
        ["Accuracy", f"{metrics['accuracy']:.2%}"],
        ["AUC", "none: the rows hold one class" if metrics["auc"] is None else f"{metrics['auc']:.6f}"],
        ["Brier score", f"{metrics['brier']:.6f}"],
    ]
    if interval := metrics.get("auc_interval"):
        scalars[2][1] += f" ({100 * metrics['confidence_level']:.10g}% interval {interval[0]:.4f} to {interval[1]:.4f})"
    scalars += [
        [name, f"{metrics[key]:z.6f}"] for key, name in _VALIDATION_LABELS.items() if metrics.get(key) is not None
    ]
    names = list(map(escape_control_characters, classes))
    counts = [
        [name, *(f"{round(cell, 2):,.12g}" for cell in row)]
        for name, row in zip(names, metrics["confusion"], strict=True)
    ]
    return scalars, [["actual \\ predicted", *names], *counts]


def format_check(record: Mapping[str, Any]) -> str:
    differences = [
        [name.replace("_", " "), f"{difference:.1e}"]
        for name, difference in record["check"].items()
        if isinstance(difference, float)
    ]
    outcome = f"A refit in plain Python {_format_agreement(record)}. The largest differences:"
    return f"{format_headline(record)}\n\n{outcome}\n{format_table(differences)}"


def _format_agreement(record: Mapping[str, Any]) -> str:
    return "agrees" if record["agrees"] else "DISAGREES"


def format_demo(record: Mapping[str, Any]) -> str:
    fits, first = record["fits"], record["fits"][0]
    estimates = zip(*(fit["intercept"] + fit["coef"][0] for fit in fits), strict=True)
    rows = [["", "truth", *(fit["method"] for fit in fits)]]
    for term, truth, values in zip(["(intercept)", *first["terms"]], record["truth"], estimates, strict=True):
        rows.append([term, f"{truth:g}", *(f"{value:.6f}" for value in values)])
    for name, key, format_spec in [
        ("Steps or epochs", "iterations", ","),
        ("Initial cost", "initial_cost", ".9f"),
        ("Final cost", "final_cost", ".9f"),
        ("Accuracy", "accuracy", ".1%"),
    ]:
        rows.append([name, "", *(format(fit[key], format_spec) for fit in fits)])
    rows.append(["Plain Python refit", "", *map(_format_agreement, fits)])
    return (
        f"Who passes an exam? {first['rows_used']} students, simulated from known coefficients, fitted by\n"
        "Newton's method, batch gradient descent and stochastic gradient descent.\n\n"
        f"{format_table(rows)}\n\nNext, try a file of your own: berkson fit FILE"
    )
