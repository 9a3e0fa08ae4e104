"""The metrics of a model on labeled rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from berkson.data.matrices import Floats, Integers
from berkson.data.partition import Partition
from berkson.data.soft_labels import split_soft_labels
from berkson.data.strata import select_informative_rows
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import MISSING_CODE, UNSEEN_CODE
from berkson.encoding.proportions import read_labels
from berkson.encoding.row_filter import read_weights
from berkson.encoding.scorer import Scorer
from berkson.inference.covariance import CovarianceOptions
from berkson.inference.metrics import Metrics, compute_label_metrics, compute_metrics
from berkson.inference.stratified import predict_given_event_counts
from berkson.inference.validation import compute_validation_metrics
from berkson.io.table import Table
from berkson.io.values import format_value
from berkson.model.scoring import UnscoredRows, encode_identifiers, predict_table_proba
from berkson.report.text import format_count, format_list


@dataclass
class Evaluation:
    """Metrics, and the rows that they were computed from."""

    metrics: Metrics
    labels: Integers
    probabilities: Floats
    weights: Floats | None
    rows_skipped: int
    notes: list[str]
    clusters: Any = None  # an index for each row


def evaluate_chunks(
    scorer: Scorer, chunks: Iterable[Table], threshold: float, cluster: str | None = None
) -> Evaluation:
    """Compute metrics. Each row's label, probabilities and weight are kept, since the AUC ranks all rows."""
    target, weight_column = scorer.encoder.target, scorer.encoder.weights
    unscored, row_count = UnscoredRows(), 0
    labels, probabilities, weights, cluster_tables, stratum_tables = [], [], [], [], []
    for table in chunks:
        codes, predicted = read_labels(scorer.encoder, table), predict_table_proba(scorer, table, unscored)
        is_usable = (codes >= 0) & ~np.isnan(predicted[:, 0])
        unscored.add_reason(f"{target.name} is missing", (codes == MISSING_CODE).sum())
        if (is_unseen := codes == UNSEEN_CODE).any():
            row, column = int(is_unseen.argmax()), table.get_dictionary_column(target.name)
            problem = f"{format_value(column.dictionary[column.codes[row]])!r} is not one of the model's classes"
            raise table.make_error(row, target.name, f"{problem}, which are {format_list(target.levels)}")
        if weight_column is not None and weight_column in table.columns:
            row_weights = read_weights(table, weight_column)
            unscored.add_reason(f"{weight_column} is missing", np.isnan(row_weights).sum())
            is_usable &= ~np.isnan(row_weights)
            weights.append(row_weights[is_usable])
        if cluster in table.columns:
            cluster_tables.append(replace(table, columns={cluster: table.columns[cluster]}).take_rows(is_usable))
        if strata := scorer.encoder.strata:
            stratum_tables.append(replace(table, columns={strata: table.columns[strata]}).take_rows(is_usable))
        labels.append(codes[is_usable])
        probabilities.append(predicted[is_usable])
        row_count += len(table)
    unscored.row_count = row_count - sum(map(len, labels))
    notes = unscored.format_notes()
    if unscored.row_count == row_count:
        raise ValueError(" ".join(["there are no rows to evaluate.", *notes]))
    if weight_column and not weights:
        notes.append(f"There is no column {weight_column}, so each row counts once.")
    rows = np.concatenate(labels), np.concatenate(probabilities), np.concatenate(weights) if weights else None
    if cluster and not cluster_tables:
        notes.append(f"There is no column {cluster}, so the AUC's interval takes the rows as independent.")
    clusters = encode_identifiers(cluster_tables, cluster)[0] if cluster and cluster_tables else None
    if not strata:
        metrics = compute_label_metrics(*rows, threshold)
        if scorer.encoder.has_soft_labels:
            indices, classes, class_weights = split_soft_labels(rows[0], rows[2])
            rows, clusters = (classes, rows[1][indices], class_weights), None if clusters is None else clusters[indices]
        return Evaluation(metrics, *rows, unscored.row_count, notes, clusters)
    codes = encode_identifiers(stratum_tables, strata)[0].astype(np.int32)
    partition = Partition(rows[1][:, 1:], rows[0].astype(np.int32), rows[2], None, codes)
    # Given its number of events, a stratum with one class is predicted perfectly by any model.
    indices, counts = select_informative_rows(partition)
    if not counts.informative:
        raise ValueError(f"no stratum of {strata!r} has both classes, so there are no rows to evaluate")
    if counts.uninformative:
        notes.append(f"Skipped {format_count(counts.uninformative_rows, 'row')} in strata with only one class.")
    indices.sort()
    partition, clusters = partition.take_rows(indices), None if clusters is None else clusters[indices]
    conditional, log_loss = predict_given_event_counts(rows[1][indices, 1:], partition)
    rows = rows[0][indices], conditional, partition.weights
    metrics = replace(compute_metrics(*rows, threshold), log_loss=log_loss)
    notes.append("The probabilities are conditional on the number of events in each stratum.")
    return Evaluation(metrics, *rows, unscored.row_count + counts.uninformative_rows, notes, clusters)


def validate_predictions(evaluation: Evaluation, encoder: Encoder, confidence_level: float) -> dict[str, Any]:
    options = CovarianceOptions(sampling=encoder.weight_type == "sampling", clusters=evaluation.clusters)
    rows = evaluation.labels, evaluation.probabilities, evaluation.weights
    return compute_validation_metrics(*rows, options, confidence_level) | {"confidence_level": confidence_level}
