"""Reading the rows that post-estimation is given."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, Mask, to_dense
from berkson.data.store import is_dask
from berkson.data.strata import drop_uninformative_strata
from berkson.encoding.accumulators import Chunks
from berkson.encoding.design import build_design, make_row_filter, select_sparse_features
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput, Input
from berkson.encoding.proportions import read_labels
from berkson.encoding.roles import Roles
from berkson.encoding.row_filter import read_weights
from berkson.encoding.scorer import Scorer
from berkson.errors import format_option
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.summary import Summary
from berkson.io.options import ReadOptions
from berkson.io.table import Table, take_sparse_rows
from berkson.model.scoring import UnscoredRows, read_chunks, score_table, select_table_rows

_BATCH_VALUES = 1 << 19  # of a batch's dense design matrix or Jacobians: 4 MB
_MAX_BATCH_ROWS, _MIN_BATCH_ROWS = 1 << 14, 64  # the columns of the largest batch still fit in cache
MAX_SPARSE_FEATURES = 2000  # of a LIBSVM model, each of which becomes a dense column


class RowBatch(NamedTuple):
    """Some of the rows of `table` that can be scored."""

    table: Table
    indices: Any  # into `table`: an array or a slice
    values: dict[Input, Any]
    raw_predictions: Floats
    weights: Floats | None

    @property
    def row_count(self) -> int:
        return len(self.raw_predictions)


def read_tables(
    encoder: Encoder, source: Any, options: ReadOptions, keep: Sequence[str] = (), optional: Sequence[str] = ()
) -> Iterator[Table]:
    if is_dask(source):
        raise ValueError("post-estimation cannot take a Dask frame; .compute() it, or a sample")
    return read_chunks(encoder, source, options, keep, optional=optional)


def split_batches(
    scorer: Scorer,
    table: Table,
    unscored: UnscoredRows,
    values_per_row: int,
    *,
    is_grouped: bool = False,
    use_weights: bool = True,
) -> Iterator[RowBatch]:
    """Yield the rows that can be scored and, if `table` has the model's weight column, have a positive weight."""
    encoder, weights = scorer.encoder, None
    if encoder.is_sparse and len(encoder.features) > MAX_SPARSE_FEATURES:
        raise ValueError(f"post-estimation takes LIBSVM models of up to {MAX_SPARSE_FEATURES:,} features")
    raw_predictions, is_unscored, values = score_table(scorer, table, unscored)
    is_usable = np.ones(len(table), bool) if is_unscored is None else ~is_unscored
    if use_weights and encoder.weights and encoder.weights in table.columns:
        weights = read_weights(table, encoder.weights)
        unscored.add_reason(f"{encoder.weights} is missing", np.isnan(weights).sum())
        unscored.row_count += int(np.isnan(weights[is_usable]).sum())
        is_usable &= weights > 0
    (rows,) = is_usable.nonzero()
    batch_size = min(_MAX_BATCH_ROWS, max(_MIN_BATCH_ROWS, _BATCH_VALUES // values_per_row))
    batch_size *= 4 if is_grouped else 1  # the caller divides each batch again
    for start in range(0, len(rows), batch_size):
        indices = rows[start : start + batch_size]
        selection = slice(start, start + batch_size) if len(rows) == len(table) else indices  # a view is faster
        batch_values = {node: column[selection] for node, column in values.items()}
        if table.sparse_features:
            features = take_sparse_rows(table.sparse_features, np.isin(np.arange(len(table)), indices))
            columns = np.ascontiguousarray(to_dense(select_sparse_features(features, encoder)).T)
            batch_values = dict(zip(encoder.inputs, columns, strict=True))
        batch_weights = None if weights is None else weights[selection]
        yield RowBatch(table, selection, batch_values, raw_predictions[selection], batch_weights)


def rebuild_likelihood(
    scorer: Scorer, summary: Summary, tables: Iterable[Table], design_columns: Sequence[str]
) -> tuple[FittedLikelihood, Mask]:
    """Return the likelihood of the training rows in `tables`, and their mask. Raise ValueError for any other rows."""
    encoder, usable_tables, masks = scorer.encoder, [], []
    row_filter = make_row_filter(encoder, design_columns)
    categories = [] if encoder.is_sparse else [node for node in encoder.inputs if isinstance(node, CategoricalInput)]
    for table in tables:
        if absent := [name for name in (encoder.weights, *design_columns) if name and name not in table.columns]:
            raise ValueError(f"the fit used the column {absent[0]!r}, which these rows do not have")
        mask = row_filter.select_rows(table)[0] & (read_labels(encoder, table) >= 0)
        for node in categories:
            mask &= node.encode_column(table) >= 0
        masks.append(mask)
        usable_tables += [select_table_rows(table, mask)] if mask.any() else []
    if usable_tables:
        partition = build_design(encoder, usable_tables).partition
        dataset = Dataset.from_partition(
            drop_uninformative_strata(partition) if encoder.strata else partition, encoder.training_loss
        )
        with dataset.normalize_weights() if encoder.weight_type == "sampling" else dataset as dataset:
            likelihood = _make_likelihood(scorer, summary, dataset)
        if math.isclose(likelihood.loss, summary.log_likelihood_constant - summary.log_likelihood, rel_tol=1e-9):
            return likelihood, np.concatenate(masks)
    raise ValueError(
        "these are not the rows that the model was fitted to: their likelihood differs. Pass the training rows, "
        f"of a fit without {format_option('holdout')}"
    )


def _make_likelihood(scorer: Scorer, summary: Summary, dataset: Dataset) -> FittedLikelihood:
    dataset.compute_column_statistics(scorer.encoder.has_intercept)
    theta = dataset.pack_theta(scorer.coef, scorer.intercept)
    is_estimated = np.zeros(theta.shape, bool)
    is_estimated.flat[summary.covariance_layout[1]] = True
    is_estimated[:, 1 : 1 + dataset.n_columns] &= ~summary.aliased[summary.has_intercept :][: dataset.n_columns]
    if summary.std_error is not None and summary.coef.ndim == 1:  # a coefficient at a bound is fixed
        is_estimated[0, 1 : 1 + dataset.n_columns] &= ~np.isnan(
            summary.std_error[summary.has_intercept :][: dataset.n_columns]
        )
    return FittedLikelihood(dataset, theta - theta[0] if dataset.loss.is_shift_invariant else theta, is_estimated)


def generate_usable_tables(chunks: Chunks, encoder: Encoder, roles: Roles) -> Iterator[Table]:
    """Yield the training rows that the fit used, one chunk at a time."""
    row_filter = make_row_filter(encoder, roles.required_columns)
    for table in chunks if isinstance(chunks, Iterable) else chunks.map_partitions(copy):
        if (mask := row_filter.select_rows(table)[0]).any():
            yield select_table_rows(table, mask)
