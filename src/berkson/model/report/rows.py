"""The training rows as the report reads them: a bounded sample, and the distribution of each variable in it."""

from functools import cached_property
from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.expressions import CategoricalInput, Input
from berkson.inference.grouping import Quantiles, WeightedRows, compute_quantiles
from berkson.io.table import Table
from berkson.io.values import format_value
from berkson.model.post_estimation.rows import generate_usable_tables, split_batches
from berkson.model.scoring import UnscoredRows, split_by_chunk
from berkson.model.training import Training

MAX_VARIABLES = 2000  # of a model whose variables are described one by one
_MAX_SAMPLE_VALUES = 2_000_000  # from which the quantiles are computed


class ReportRows:
    """A fit, with the values of its variables in the training rows. `values` is empty above MAX_VARIABLES."""

    def __init__(self, training: Training) -> None:
        self.training, self.model, self.encoder = training, training.model, training.model.encoder
        self.summary = self.model.summary()
        self.tables = list(generate_usable_tables(training.chunks, self.encoder, training.roles))
        self.values: dict[Input, Any] = {}
        if len(self.encoder.features) > MAX_VARIABLES:
            return
        self.term_indices = self.encoder.index_terms_by_input()
        tables = self.sample_tables(_MAX_SAMPLE_VALUES // max(len(self.term_indices), 1))
        batches = [batch for table in tables for batch in split_batches(self.model, table, UnscoredRows(), 1)]
        self.values = {node: np.concatenate([batch.values[node] for batch in batches]) for node in self.term_indices}
        weights = [self.make_weights(batch.weights, batch.row_count).weights for batch in batches]
        self.weights = self.make_weights(np.concatenate(weights), 0)

    @cached_property
    def quantiles(self) -> dict[Input, Quantiles | None]:
        """Those of each variable that is neither categorical nor 0/1."""
        nodes = (node for node in self.values if self.list_levels(node) is None)
        return {node: compute_quantiles(self.values[node], self.weights) for node in nodes}

    def list_levels(self, node: Input) -> list[str] | None:
        """Return the labels of a categorical or 0/1 variable, in the order of their codes."""
        if isinstance(node, CategoricalInput):
            return list(map(format_value, node.levels))
        return ["0", "1"] if ((self.values[node] == 0) | (self.values[node] == 1)).all() else None

    def make_weights(self, weights: Floats | None, row_count: int) -> WeightedRows:
        return WeightedRows(np.ones(row_count) if weights is None else weights, self.encoder.weight_type == "sampling")

    def sample_tables(self, max_rows: int) -> list[Table]:
        """Return the usable training rows, or a random sample of `max_rows`, which is the same on every run."""
        if (row_count := sum(map(len, self.tables))) <= max_rows:
            return self.tables
        is_selected = np.zeros(row_count, bool)
        is_selected[np.random.default_rng(0).choice(row_count, max_rows, replace=False)] = True
        masks = split_by_chunk(is_selected, self.tables)
        return [table.take_rows(mask) for table, mask in zip(self.tables, masks, strict=True) if mask.any()]

    def format_class(self, index: int) -> str:
        return f"{self.model.target} = {format_value(self.model.classes[index])}"


def format_number(value: float) -> str:
    return f"{value:,.12g}"
