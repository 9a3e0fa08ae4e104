"""`Encoder`: the mapping from raw columns to design columns, fitted on the training rows and saved with the model."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

from berkson.encoding.algebra import add_nodes
from berkson.encoding.expressions import CategoricalInput, Expression, Input, NumericInput, find_inputs
from berkson.encoding.terms import ColumnGroup, Term
from berkson.kernels import extension


@dataclass(frozen=True)
class Encoder:
    target: CategoricalInput  # its last level is the event
    features: list[Term] = field(repr=False)
    offset: str | None = None
    weights: str | None = None
    weight_type: str | None = None  # "sampling", "counts" or "trials"
    is_sparse: bool = False  # fitted on a LIBSVM file: every term is a NumericFeature, which is 0 where absent
    formula: str | None = None  # as it was written; only for display
    has_intercept: bool = True  # if false, the intercept is fixed at 0
    formula_offset: Expression | None = None  # the sum of the formula's offset() terms
    is_ordered: bool = False  # proportional odds, over the target's levels from lowest to highest
    strata: str | None = None  # the column on whose event counts the model is conditional
    has_soft_labels: bool = False  # the target holds proportions, or events out of the trials in `weights`

    @property
    def training_loss(self) -> "extension.Loss":
        return extension.make_soft_loss(2) if self.has_soft_labels else self.loss

    @property
    def loss(self) -> "extension.Loss":
        if self.strata:
            return extension.ConditionalLoss()
        return (extension.make_ordinal_loss if self.is_ordered else extension.make_loss)(len(self.target.levels))

    @cached_property
    def column_names(self) -> list[str]:
        """The name of each design column."""
        return [name for term in self.features for name in term.get_column_names()]

    @cached_property
    def spans(self) -> list[slice]:
        """The design columns of each term."""
        starts = accumulate((len(term.get_column_names()) for term in self.features), initial=0)
        return [slice(*bounds) for bounds in pairwise(starts)]

    @cached_property
    def groups(self) -> dict[int, ColumnGroup]:
        """The column groups of all terms, by the index of their first design column."""
        groups = [group for term in self.features for group in term.build_groups()]
        return dict(zip(accumulate((group.width for group in groups), initial=0), groups, strict=False))

    @cached_property
    def inputs(self) -> list[Input]:
        """The distinct inputs of all terms and of `formula_offset`: one for each variable."""
        nodes = [node for term in self.features for node in term.inputs]
        return list(dict.fromkeys(nodes + find_inputs(self.formula_offset)))

    @cached_property
    def offset_input(self) -> NumericInput | None:
        return NumericInput(self.offset) if self.offset else None

    @cached_property
    def total_offset(self) -> Expression | None:
        """The sum of the offset column and `formula_offset`, or None if there is neither."""
        if self.offset_input is None or self.formula_offset is None:
            return self.offset_input or self.formula_offset
        return add_nodes(self.offset_input, self.formula_offset)

    def index_terms_by_input(self) -> dict[Input, list[int]]:
        """Return the indices of the terms that read each input."""
        indices: dict[Input, list[int]] = {}
        for index, term in enumerate(self.features):
            for node in term.inputs:
                indices.setdefault(node, []).append(index)
        return indices

    def list_categories(self) -> list[tuple[str, slice]]:
        """Return the name of the reference level, and the columns, of each term that is one categorical variable."""
        return [
            (f"{name}={level}", span)
            for term, span in zip(self.features, self.spans, strict=True)
            for name, level in term.list_reference_levels()
            if name == term.name
        ]
