"""`Scorer`: an encoder with its coefficients, as the graph that scoring evaluates and exporters translate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput, Expression, NumericInput
from berkson.errors import format_option
from berkson.io.values import format_value
from berkson.kernels import extension


class Summand(NamedTuple):
    """Adds `coef[:, code] * factor` to the raw predictions. A `code` of None means 0, and a `factor` of None 1.

    A code is an integer-valued number in the range of `coef`, or undefined.
    """

    coef: Floats  # (raw_output_count, number of codes)
    factor: Expression | None
    code: Expression | None


class Graph(NamedTuple):
    """The raw predictions are the intercept plus the summands, in order. An offset column is the last numeric input."""

    numeric_inputs: list[NumericInput]
    categorical_inputs: list[CategoricalInput]
    summands: list[Summand]


@dataclass(eq=False, repr=False)
class Scorer:
    """Everything needed to score a raw row. `coef` and `intercept` are shaped as in the estimators."""

    encoder: Encoder
    coef: Floats
    intercept: Floats
    threshold: float

    @property
    def loss(self) -> "extension.Loss":
        return self.encoder.loss

    @property
    def raw_intercept(self) -> Floats:
        """The intercept of each raw prediction. An ordinal model's others are part of its `CumulativeLink`."""
        return self.intercept[: len(self.coef)]


class CumulativeLink(NamedTuple):
    """The inverse link of an ordinal model, in a form in which nothing cancels.

    With t[k] the raw prediction plus `shifts[k]`, the probability of class k is
    ``sigmoid(t[k - 1]) * sigmoid(-t[k]) * factors[k]``. The first and last classes lack one of the sigmoids.
    """

    shifts: list[float]
    factors: list[float]


def build_cumulative_link(scorer: Scorer) -> CumulativeLink | None:
    """Return None if the inverse link is the sigmoid or the softmax."""
    if not scorer.loss.extra_parameter_count:
        return None
    shifts = scorer.intercept - scorer.intercept[0]
    return CumulativeLink(shifts.tolist(), [1.0, *(-np.expm1(np.diff(shifts))).tolist(), 1.0])


def build_graph(scorer: Scorer) -> Graph:
    encoder, reference = scorer.encoder, np.zeros((len(scorer.coef), 1))
    products, lookups = [], []
    for start, (factor, code, width) in encoder.groups.items():
        coef = scorer.coef[:, start : start + width]
        if code is None:
            products.append(Summand(coef, factor, None))
        else:
            lookups.append(Summand(np.hstack([reference, coef]), factor, code))
    offsets = [] if encoder.total_offset is None else [encoder.total_offset]
    return Graph(
        [node for node in encoder.inputs if isinstance(node, NumericInput)] + [*filter(None, [encoder.offset_input])],
        [node for node in encoder.inputs if isinstance(node, CategoricalInput)],
        # The order of summation determines the last bits, which must not change for a saved model.
        [*products, *(Summand(reference + 1, node, None) for node in offsets), *lookups],
    )


def get_output_names(scorer: Scorer, keep: Sequence[str]) -> list[str]:
    """Return the column names of a table of predictions."""
    classes, names = scorer.encoder.target.levels, ["probability", "prediction"]
    if len(classes) > 2:
        names += [f"probability_{format_value(label)}" for label in classes]
    check_kept_names(keep, names)
    return [*keep, *names]


def check_kept_names(keep: Sequence[str], output_names: Iterable[str]) -> None:
    for name in set(keep).intersection(output_names):
        raise ValueError(f"{format_option('keep', name)} would give the output two columns of that name")
