"""Builds the design matrix from the encoder's column groups."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.matrices import Floats, Integers, Mask, stack_sparse, to_dense
from berkson.data.partition import Partition
from berkson.encoding.algebra import differentiate_expression
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput, Evaluator, Expression, Input, NumericInput, find_inputs
from berkson.encoding.proportions import read_labels
from berkson.encoding.row_filter import RowFilter
from berkson.encoding.terms import ProductTerm
from berkson.io.libsvm import parse_feature_indices
from berkson.io.table import Table, compute_row_pointers, make_code_table, take_sparse_rows
from berkson.io.values import format_value
from berkson.report.text import format_list

# CSR is faster once at most one value in this many is non-zero; a narrow matrix is fast in either format.
_SPARSE_RATIO = 4
_MAX_NARROW_COLUMNS = 32
_MAX_LOOKUP_SIZE = 10_000_000  # a lookup table of up to 40 MB, which is much faster than binary search

_EncodedChunk = tuple[Table, dict[Input, NDArray[Any]], Mask]  # with the value of each input, and the usable rows


class Design(NamedTuple):
    """The usable rows, and the cluster code of each."""

    partition: Partition
    clusters: Integers | None


def count_values_per_row(encoder: Encoder) -> int:
    """Return the maximum number of stored values in a row: one for each column if dense, or for each group if CSR."""
    column_count = len(encoder.column_names)
    group_count = column_count if encoder.is_sparse else len(encoder.groups)
    return group_count if column_count > max(_MAX_NARROW_COLUMNS, _SPARSE_RATIO * group_count) else column_count


def build_design(encoder: Encoder, tables: Iterable[Table], cluster: str | None = None) -> Design:
    inputs = [] if encoder.is_sparse else encoder.inputs
    row_filter = make_row_filter(encoder, [cluster, encoder.strata])
    chunks: list[_EncodedChunk] = []
    sparse_parts, labels, weights, offsets, clusters = [], [], [], [], []
    cluster_codes, stratum_codes, strata = make_code_table(), make_code_table(), []
    for table in tables:
        class_indices = read_labels(encoder, table)
        values = {} if encoder.is_sparse else read_inputs(encoder, table)
        rows, row_weights = row_filter.select_rows(table)
        for codes in (class_indices, *(values[node] for node in inputs if isinstance(node, CategoricalInput))):
            rows &= codes >= 0
        chunks.append((table, values, rows))
        labels.append(class_indices[rows])
        if table.sparse_features:
            sparse_parts.append(select_sparse_features(take_sparse_rows(table.sparse_features, rows), encoder))
        if row_weights is not None:
            weights.append(row_weights[rows])
        if encoder.total_offset is not None:
            offset = Evaluator(values).evaluate_expression(encoder.total_offset)
            offsets.append(np.broadcast_to(offset, len(table))[rows][:, None])
        if cluster:
            clusters.append(_encode_groups(table, cluster, cluster_codes)[rows])
        if encoder.strata:
            strata.append(_encode_groups(table, encoder.strata, stratum_codes)[rows])

    shape = sum(map(len, labels)), len(encoder.column_names)
    X: Floats | Csr
    if sparse_parts:
        X = stack_sparse(sparse_parts)
        if len(X.data) * _SPARSE_RATIO > shape[0] * shape[1]:
            X = to_dense(X)
    elif count_values_per_row(encoder) < shape[1]:
        X = stack_sparse([_build_sparse_matrix(encoder, chunk) for chunk in chunks])
    else:
        X = _build_dense_matrix(encoder, chunks, shape)
    stored_values = X.data if isinstance(X, Csr) else X
    if encoder.formula and not all(np.isfinite(array).all() for array in (stored_values, *offsets)):
        for chunk in chunks:
            check_domains(encoder, *chunk)
    partition = Partition(
        X, np.concatenate(labels), _concatenate_parts(weights), _concatenate_parts(offsets), _concatenate_parts(strata)
    )
    return Design(partition, _concatenate_parts(clusters))


def _encode_groups(table: Table, name: str, code_by_text: Mapping[Any, int]) -> NDArray[np.int32]:
    column = table.get_dictionary_column(name)
    return np.array([code_by_text[text] for text in column.exact_texts], np.int32).take(column.codes)


def _concatenate_parts(parts: list[NDArray[Any]]) -> NDArray[Any] | None:
    return np.concatenate(parts) if parts else None


def read_inputs(encoder: Encoder, table: Table) -> dict[Input, NDArray[Any]]:
    """Return the value of each input, including the offset column: NaN, or a negative code, where it has none."""
    return {node: node.encode_column(table) for node in (*encoder.inputs, *filter(None, [encoder.offset_input]))}


def evaluate_design(
    encoder: Encoder, values: Mapping[Input, Any], row_count: int, by: NumericInput | None = None
) -> tuple[Floats, Floats | None]:
    """Return the dense design matrix and the offset (or None), or their derivatives with respect to `by`.

    `values` has an array or a scalar for each input, and no negative codes. Undefined entries are NaN.
    """
    X, offset = np.empty((row_count, len(encoder.column_names)), order="F"), encoder.total_offset
    evaluator = Evaluator(values)
    _fill_columns(X.T, evaluate_groups(encoder, evaluator, by))
    if offset is None:
        return X, None
    offset = offset if by is None else differentiate_expression(offset, by)
    return X, np.full(row_count, evaluator.evaluate_expression(offset), np.float64)


def check_domains(encoder: Encoder, table: Table, values: Mapping[Input, NDArray[Any]], rows: Mask) -> None:
    """Raise ValueError, naming the term and the row, if a formula's term is not finite in any of `rows`."""
    evaluator = Evaluator(values)
    for name, node in list_named_expressions(encoder):
        check_defined(name, node, evaluator.evaluate_expression(node), table, rows)


def list_named_expressions(encoder: Encoder) -> Iterator[tuple[str, Expression]]:
    """Yield the expressions of a formula that can be undefined, with the name of the term of each."""
    for term in encoder.features:
        if isinstance(term, ProductTerm):
            nodes = (node for group in term.build_groups() for node in (group.factor, group.code))
            yield from ((term.name, node) for node in nodes if node is not None)
    if encoder.formula_offset is not None:
        yield "offset()", encoder.formula_offset


def check_defined(name: str, node: Expression, result: NDArray[Any], table: Table, rows: Mask) -> None:
    """Raise ValueError if `result`, the value of `node` in each row of `table`, is not finite in any of `rows`."""
    if (is_undefined := rows & ~np.isfinite(result)).any():
        row = int(is_undefined.argmax())
        values = {leaf: leaf.encode_column(table)[row].item() for leaf in find_inputs(node)}
        raise ValueError(f"{table.unit} {table.line_numbers[row]}, {describe_undefined(name, values)}")


def describe_undefined(name: str, values: Mapping[Input, Any]) -> str:
    assignments = [
        f"{node.name} = {format_value(node.levels[value] if isinstance(node, CategoricalInput) else value)}"
        for node, value in values.items()
    ]
    return f"term {name!r}: it is undefined or infinite where {format_list(assignments)}"


def evaluate_groups(
    encoder: Encoder, evaluator: Evaluator, by: NumericInput | None = None
) -> Iterator[tuple[int, int, Any, Any]]:
    """Yield each group's first column and width, and the values (or None) of its factor and code."""
    for start, (factor_node, code_node, width) in encoder.groups.items():
        if by is not None:
            factor_node = 0 if factor_node is None else differentiate_expression(factor_node, by)
        factor = None if factor_node is None else evaluator.evaluate_expression(factor_node)
        code = None if code_node is None else evaluator.evaluate_code(code_node)
        if code is not None and not isinstance(code_node, Input) and (code < 0).any():
            factor, code = np.where(code < 0, np.nan, 1 if factor is None else factor), np.maximum(code, 0)
        yield start, width, factor, code


def _make_evaluator(chunk: _EncodedChunk) -> Evaluator:
    """Return an evaluator of the usable rows."""
    _, values, mask = chunk
    if mask.all():
        return Evaluator(values)
    rows = np.flatnonzero(mask)
    return Evaluator({node: column[rows] for node, column in values.items()})


def _fill_columns(columns: Floats, groups: Iterable[tuple[int, int, Any, Any]]) -> None:
    for start, width, factor, code in groups:
        if code is None:
            columns[start] = factor
        else:
            indicators = code == np.arange(1, width + 1, dtype=np.int32)[:, None]
            with np.errstate(invalid="ignore"):  # an infinite factor is reported later
                columns[start : start + width] = indicators if factor is None else indicators * factor


def _build_dense_matrix(encoder: Encoder, chunks: list[_EncodedChunk], shape: tuple[int, int]) -> Floats:
    X, stop = np.empty(shape, order="F"), 0
    for chunk in chunks:
        columns = X[stop : (stop := stop + int(chunk[2].sum()))].T
        _fill_columns(columns, evaluate_groups(encoder, _make_evaluator(chunk)))
    return X


def _build_sparse_matrix(encoder: Encoder, chunk: _EncodedChunk) -> Csr:
    shape = len(encoder.groups), int(chunk[2].sum())
    data, indices = np.empty(shape), np.empty(shape, np.int32)
    for index, (start, _, factor, code) in enumerate(evaluate_groups(encoder, _make_evaluator(chunk))):
        if code is None:
            data[index], indices[index] = factor, start
        else:
            with np.errstate(invalid="ignore"):  # an infinite factor is reported later
                data[index], indices[index] = code > 0 if factor is None else (code > 0) * factor, start - 1 + code
    is_stored = (data != 0).T
    row_pointers = compute_row_pointers(is_stored.sum(axis=1))
    return Csr(data.T[is_stored], indices.T[is_stored], row_pointers, (shape[1], len(encoder.column_names)))


def select_sparse_features(matrix: Csr, encoder: Encoder) -> Csr:
    """Return the values of a LIBSVM chunk that belong to the encoder's features, indexed by design column."""
    feature_indices = parse_feature_indices(encoder.column_names)
    size = int(feature_indices.max()) + 2
    if size <= _MAX_LOOKUP_SIZE:
        lookup = np.full(size, -1, np.int32)
        lookup[feature_indices] = np.arange(len(feature_indices))
        columns = lookup.take(matrix.indices, mode="clip")
    else:
        order = np.argsort(feature_indices).astype(np.int32)
        columns = order.take(np.searchsorted(feature_indices[order], matrix.indices), mode="clip")
        columns[feature_indices[columns] != matrix.indices] = -1
    is_known = columns >= 0
    row_pointers = compute_row_pointers(is_known)[matrix.indptr]
    return Csr(matrix.data[is_known], columns[is_known], row_pointers, (matrix.shape[0], len(feature_indices)))


def make_row_filter(encoder: Encoder, other_columns: Iterable[str | None]) -> RowFilter:
    """Return the filter of the rows that have every variable of `encoder`, and `other_columns`."""
    required = [] if encoder.is_sparse else [node.name for node in encoder.inputs if node.fill_value is None]
    return RowFilter([*required, *filter(None, [encoder.offset, *other_columns])], encoder.weights)
