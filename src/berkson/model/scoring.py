"""Scores raw rows one chunk at a time, by evaluating the expression graph. No design matrix is built."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from typing import Any, NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats, Integers, Mask, as_matrix
from berkson.data.prediction import RAW_PREDICTIONS, apply_inverse_link, predict_rows
from berkson.data.strata import compute_choice_log_probabilities
from berkson.encoding.design import check_domains, read_inputs, select_sparse_features
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import MISSING_CODE, UNSEEN_CODE, CategoricalInput, Evaluator, Input
from berkson.encoding.scorer import Scorer, build_graph
from berkson.io.libsvm import LABEL
from berkson.io.names import find_columns, normalize_column_name
from berkson.io.options import ReadOptions
from berkson.io.sources import open_source
from berkson.io.table import Table, make_code_table
from berkson.io.values import Value
from berkson.report.text import format_count, format_list


@dataclass
class UnscoredRows:
    """Counts the rows that could not be scored, and the reasons."""

    row_count: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def add_reason(self, reason: str, count: SupportsInt) -> None:
        if int(count):
            self.reasons[reason] += int(count)

    def format_notes(self) -> list[str]:
        reasons = format_list([f"{reason} ({count:,})" for reason, count in self.reasons.most_common()])
        return [f"{format_count(self.row_count, 'row')} could not be scored: {reasons}."] if self.row_count else []


class ScoredRows(NamedTuple):
    raw_predictions: Floats  # (n_rows, raw_output_count), with 0 in the rows that cannot be scored
    is_unscored: Mask | None  # None if every row is scored
    values: dict[Input, Any]  # of each input; empty for a LIBSVM file


def read_chunks(
    encoder: Encoder,
    source: Any,
    options: ReadOptions,
    keep: Sequence[str] = (),
    labeled: bool = False,
    optional: Sequence[str | None] = (),
) -> Iterator[Table]:
    """Yield the columns that scoring needs and those in `keep`, under the encoder's names for them.

    Those in `optional`, and the weights if `labeled`, are included if the source has them.
    """
    extra_names = [*keep, encoder.target.name] if labeled else [*keep]
    # Listing the inputs of a LIBSVM model would build a group for each of its many features.
    inputs = encoder.features if encoder.is_sparse else encoder.inputs
    names = list(
        dict.fromkeys([*(node.name for node in inputs), *filter(None, [encoder.offset, encoder.strata]), *extra_names])
    )
    if options.na_values is None:
        options = replace(options, na_values=encoder.target.na_values)
    with open_source(source, options, names, keep_empty_rows=not labeled) as reader:
        reader.is_scoring = True
        if reader.is_sparse:
            if not encoder.is_sparse:
                raise ValueError("the model was fitted on a table, and cannot score a LIBSVM file")
            find_columns(keep, reader.names)
            for table in reader.read_chunks([LABEL], [LABEL]):
                yield replace(table, columns=dict.fromkeys(extra_names, table.columns[LABEL]))
            return
        source_names = dict(zip(names, find_columns(names, reader.names), strict=True))
        for name in filter(None, [*optional, encoder.weights if labeled else None]):
            if normalize_column_name(name) in map(normalize_column_name, reader.names):
                (source_names[name],) = find_columns([name], reader.names)
        categorical = [node.name for node in inputs if isinstance(node, CategoricalInput)]
        categorical += source_names.keys() - {encoder.weights, *names}
        string_columns = {source_names[name] for name in (*categorical, *extra_names, *filter(None, [encoder.strata]))}
        if not (read_names := list(dict.fromkeys(source_names.values()))):  # `y ~ 1` needs only the row count
            read_names, string_columns = reader.names[:1], set(reader.names[:1])
        for table in reader.read_chunks(read_names, string_columns):
            yield replace(table, columns={name: table.columns[key] for name, key in source_names.items()})


def encode_identifiers(tables: Iterable[Table], name: str) -> tuple[Any, list[Value]]:
    """Return each row's code in a column of clusters or strata, which are compared as written, and their values."""
    code_table, parts = make_code_table(), []
    for column in (table.get_dictionary_column(name) for table in tables):
        is_used, codes = column.counts > 0, np.zeros(len(column.dictionary), np.intp)
        codes[is_used] = list(map(code_table.__getitem__, compress(column.exact_texts, is_used.tolist())))
        parts.append(codes.take(column.codes))
    return np.concatenate(parts), list(code_table)


def select_table_rows(table: Table, mask: Mask) -> Table:
    """Like `Table.take_rows`, but return `table` itself, with its cached statistics, if `mask` selects every row."""
    return table if mask.all() else table.take_rows(mask)


def split_by_chunk(values: NDArray[Any], chunks: Sequence[Sized]) -> list[NDArray[Any]]:
    """Divide `values`, which has an entry for each row of all `chunks`, into an array for each chunk."""
    return np.split(values, list(accumulate(map(len, chunks[:-1]))))


def predict_table_proba(scorer: Scorer, table: Table, unscored: UnscoredRows) -> Floats:
    """Return the (n_rows, n_classes) probabilities, with NaN in rows that cannot be scored.

    For a conditional model the second column is the raw prediction instead: see `predict_chunks`.
    """
    raw_predictions, is_unscored, _ = score_table(scorer, table, unscored)
    if scorer.encoder.strata:
        probabilities = raw_predictions.repeat(2, axis=1)
    else:
        probabilities = apply_inverse_link(scorer.loss, raw_predictions, scorer.intercept)
    if is_unscored is not None:
        probabilities[is_unscored] = np.nan
    return probabilities


def score_table(scorer: Scorer, table: Table, unscored: UnscoredRows) -> ScoredRows:
    """Compute the raw predictions, and count the rows that have none in `unscored`."""
    encoder = scorer.encoder
    if table.sparse_features:
        X, values = as_matrix(select_sparse_features(table.sparse_features, encoder)), {}
        raw_predictions = predict_rows(X, scorer.loss, scorer.coef, scorer.intercept, None, RAW_PREDICTIONS)
    else:
        values = read_inputs(encoder, table)
        with np.errstate(over="ignore", invalid="ignore"):
            raw_predictions = _evaluate_graph(scorer, values, len(table))
    is_finite = np.isfinite(raw_predictions)
    lacks_stratum = table.get_missing_mask(encoder.strata) if encoder.strata else None
    if lacks_stratum is None and is_finite.all():
        return ScoredRows(raw_predictions, None, values)
    is_unscored = np.asarray(~is_finite.all(axis=1))
    _count_unscorable_values(encoder, table, values, is_unscored, unscored)
    unscored.add_reason("the raw prediction overflows", np.isinf(raw_predictions).any(axis=1).sum())
    if lacks_stratum is not None:
        unscored.add_reason(f"{encoder.strata} is missing", lacks_stratum.sum())
        is_unscored |= lacks_stratum
    raw_predictions[is_unscored] = 0
    unscored.row_count += int(is_unscored.sum())
    return ScoredRows(raw_predictions, is_unscored, values)


def predict_chunks(scorer: Scorer, chunks: Iterable[Table], unscored: UnscoredRows) -> Iterator[tuple[Table, Floats]]:
    """Yield each chunk with its probabilities. A stratum can span chunks, so a conditional model reads all first."""
    pairs: Iterable[tuple[Table, Floats]] = ((table, predict_table_proba(scorer, table, unscored)) for table in chunks)
    if (name := scorer.encoder.strata) and (pairs := list(pairs)):
        tables, parts = zip(*pairs, strict=True)
        values = np.concatenate(parts)
        is_scored = ~np.isnan(values[:, 1])  # the other rows are not among the alternatives
        strata = encode_identifiers(list(tables), name)[0][is_scored]
        values[is_scored] = np.exp(compute_choice_log_probabilities(values[is_scored, 1], strata))
        pairs = zip(tables, split_by_chunk(values, tables), strict=True)
    yield from pairs


def _evaluate_graph(scorer: Scorer, values: Mapping[Input, Any], row_count: int) -> Floats:
    graph = build_graph(scorer)
    total = scorer.raw_intercept[:, None].repeat(row_count, axis=1)
    for node in graph.categorical_inputs:
        if values[node].min() < 0:
            total[:, values[node] < 0] = np.nan
    buffer, evaluator = np.empty_like(total), Evaluator(values)
    for coef, factor, code in graph.summands:
        summand = coef
        if code is not None:
            codes = evaluator.evaluate_code(code)
            summand = coef.take(codes, 1, buffer, "clip")
            if not isinstance(code, Input):  # whose negative codes are already NaN
                summand[:, codes < 0] = np.nan
        total += summand if factor is None else np.multiply(summand, evaluator.evaluate_expression(factor), out=buffer)
    return total.T


def _count_unscorable_values(
    encoder: Encoder, table: Table, values: Mapping[Input, Any], is_unscored: Mask, unscored: UnscoredRows
) -> None:
    """Count the missing values and unseen levels. Raise ValueError if a term is undefined in a row without either."""
    is_unexplained = is_unscored.copy()
    for node, column in sorted(values.items(), key=lambda item: isinstance(item[0], CategoricalInput)):
        is_categorical = isinstance(node, CategoricalInput)
        is_missing = column == MISSING_CODE if is_categorical else np.isnan(column)
        unscored.add_reason(f"{node.name} is missing", np.count_nonzero(is_missing))
        if is_categorical:
            unscored.add_reason(f"{node.name} has a level not seen in training", (column == UNSEEN_CODE).sum())
        is_unexplained &= column >= 0 if is_categorical else ~is_missing
    if encoder.formula and is_unexplained.any():
        check_domains(encoder, table, values, is_unexplained)


def predict_class_indices(probabilities: Floats, threshold: float) -> Integers:
    """Return the index of each row's predicted class, or -1 if the row was not scored."""
    indices = probabilities[:, 1] >= threshold if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    return np.where(np.isnan(probabilities[:, 0]), -1, indices)
