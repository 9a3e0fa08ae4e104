"""The HTML report and the gradient descent trace of a fit. Both need the training rows in memory."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from berkson.data.matrices import to_dense
from berkson.errors import format_option
from berkson.io.atomic_write import Path, check_destination, replace_file
from berkson.kernels import extension
from berkson.model.report.page import render_report
from berkson.model.training import Training
from berkson.report import plots
from berkson.report.trace import Trace

_MAX_TRACED_VALUES = 20_000_000  # of the design matrix, which the trace holds as a dense array


def check_report(path: Path, source: Any) -> None:
    """Raise ValueError, before fitting, if the report could not be written to `path`."""
    check_destination("report", path, source)
    try:
        plots.require_matplotlib()
    except ImportError as error:
        raise ValueError(f"{format_option('report')}: {error}") from None


def write_report(path: Path, training: Training) -> None:
    replace_file(path, render_report(training))


def format_trace(training: Training) -> Iterator[str]:
    """Return the lines that show each step of a gradient descent fit."""
    model, result, (X, labels, weights, offset, _) = training.model, training.estimate.result, training.partition
    n_rows, options, history = len(labels), result.options, result.history
    assert history is not None and options.seed is not None
    if n_rows * len(model.terms) > _MAX_TRACED_VALUES:
        raise ValueError(f"{format_option('trace')} takes a design matrix of up to {_MAX_TRACED_VALUES:,} values")
    center, scale, is_scaled = history.center, history.scale, result.penalty.standardize
    design = np.column_stack([np.full(n_rows, float(options.fit_intercept)), (to_dense(X) - center) / scale])
    weights = np.ones(n_rows) if weights is None else weights
    offset = np.zeros((n_rows, len(model.coef))) if offset is None else offset
    trace = Trace(model.terms, model.classes, design, labels, weights, offset, result.penalty.alpha)
    if options.method == "batch":
        lines = trace.format_batch_steps(history.learning_rates, history.costs)
    else:
        orders = extension.generate_row_orders(n_rows, options.shuffle, options.seed)
        is_brier = isinstance(result.loss, extension.BrierLoss)
        lines = trace.format_sgd_epochs(history.learning_rates, history.costs, orders, is_brier)
    return chain(trace.format_scaling(center, scale) if is_scaled else [], lines, [""])
