"""Finds the levels and columns of a table that separate its classes, before any fit."""

from typing import NamedTuple

from berkson.data.dataset import Dataset
from berkson.diagnostics.single_columns import find_separating_references, find_single_separating_columns
from berkson.encoding.encoder import Encoder
from berkson.kernels import extension
from berkson.solvers.cost_model import MAX_FACTORED_PARAMETERS


class Separation(NamedTuple):
    """Enough to separate the classes. Other columns may separate more rows."""

    columns: list[int]  # of the design matrix
    names: list[str]  # of those columns, with a reference level standing for all the columns of its category


def find_simple_separation(dataset: Dataset, encoder: Encoder) -> Separation | None:
    """Return the reference levels and the columns that each separate the classes alone, or None if none does."""
    is_supported = type(dataset.loss) in (extension.BinomialLoss, extension.MultinomialLoss)
    if not is_supported or not 0 < dataset.raw_output_count * dataset.n_columns <= MAX_FACTORED_PARAMETERS:
        return None
    dataset.compute_column_statistics(encoder.has_intercept)
    columns = find_single_separating_columns(dataset, encoder.has_intercept)
    categories = encoder.list_categories() if encoder.has_intercept and not encoder.is_sparse else []
    references = []
    involved = set(columns)
    for index in find_separating_references(dataset, [span for _, span in categories]):
        name, span = categories[index]
        references.append(f"{name} (the reference level)")
        if span.stop - span.start == 1:  # the other level's indicator is the same variable
            columns = [column for column in columns if column != span.start]
        involved.update(range(span.start, span.stop))
    names = references + [encoder.column_names[column] for column in columns]
    return Separation(sorted(involved), names) if names else None
