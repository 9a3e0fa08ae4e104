"""Splitting off the held-out rows, before the encoder or the model is fitted."""

from dataclasses import replace

import numpy as np

from berkson.data.matrices import Floats, Integers
from berkson.data.splitting import sample_holdout
from berkson.encoding.fitting import has_soft_labels
from berkson.encoding.roles import Roles
from berkson.encoding.row_filter import read_weights
from berkson.errors import format_option
from berkson.io.table import Table
from berkson.model.scoring import split_by_chunk
from berkson.report.text import format_count


def split_holdout(
    chunks: list[Table], roles: Roles, fraction: float, seed: int, group_column: str | None
) -> tuple[list[Table], list[Table]]:
    """Return the training chunks and the held-out chunks, a random sample stratified by the target.

    Rows with the same value of `group_column`, such as a cluster or a stratum, stay on one side.
    """
    count_column = _get_count_column(roles)
    counts = np.concatenate([_read_counts(table, count_column) for table in chunks]) if count_column else None
    groups = _encode_column(chunks, group_column, is_exact=True) if group_column else None
    labels = _encode_column(chunks, roles.target, is_exact=False)
    if has_soft_labels(chunks, roles):  # which are not classes to stratify by
        labels[:] = 0
    fractions = sample_holdout(labels, fraction, seed, counts, groups)
    if not fractions.any() or (fractions == 1).all():
        size = format_count(len(fractions), "row")
        if groups is not None:
            size = f"the {format_count(len(np.unique(groups)), 'value')} of {group_column!r}"
        raise ValueError(
            f"{format_option('holdout', fraction)} of {size} leaves the training set or the held-out set empty"
        )
    pairs = list(zip(chunks, split_by_chunk(fractions, chunks), strict=True))
    training = [_take_fractions(table, 1 - part, count_column) for table, part in pairs if (part < 1).any()]
    return training, [_take_fractions(table, part, count_column) for table, part in pairs if part.any()]


def describe_holdout(chunks: list[Table], roles: Roles) -> str:
    if name := _get_count_column(roles):
        return format_count(round(sum(_read_counts(table, name).sum() for table in chunks)), "observation")
    return format_count(sum(map(len, chunks)), "row")


def _get_count_column(roles: Roles) -> str | None:
    return roles.weights if roles.weight_type == "counts" else None


def _read_counts(table: Table, name: str) -> Floats:
    return np.nan_to_num(read_weights(table, name))


def _encode_column(chunks: list[Table], name: str, is_exact: bool) -> Integers:
    columns = [table.get_dictionary_column(name) for table in chunks]
    key_lists = [column.exact_texts if is_exact else column.keys for column in columns]
    codes = {key: code for code, key in enumerate(sorted({key for keys in key_lists for key in keys}))}
    return np.concatenate(
        [np.array([codes[key] for key in keys])[column.codes] for column, keys in zip(columns, key_lists, strict=True)]
    )


def _take_fractions(table: Table, fractions: Floats, count_column: str | None) -> Table:
    if count_column:
        counts = read_weights(table, count_column)
        parts = np.where(counts % 1 == 0, np.rint(counts * fractions), counts * fractions)
        table = replace(table, columns={**table.columns, count_column: parts})
    return table.take_rows(fractions > 0)
