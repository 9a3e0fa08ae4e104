"""The average effect of each variable through all of its terms, and average predictions, at chosen values by group."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.expressions import CategoricalInput, Input, NumericInput, Piecewise, find_inputs, walk_expression
from berkson.encoding.roles import Names
from berkson.encoding.scorer import Scorer
from berkson.encoding.terms import NumericFeature
from berkson.errors import format_option
from berkson.inference.results import Record, ResultTable, make_estimate_records
from berkson.inference.summary import Summary
from berkson.inference.tables import DERIVATIVE, DISCRETE_CHANGE, UNIT_CHANGE, MarginalEffects
from berkson.io.names import find_columns, normalize_column_name
from berkson.io.table import Table
from berkson.io.values import Value, convert_to_value, format_value, is_number
from berkson.model.post_estimation.averaging import BatchAverager, TermSubset
from berkson.model.post_estimation.moments import is_binary_variable
from berkson.model.post_estimation.rows import RowBatch, split_batches
from berkson.model.scoring import UnscoredRows, split_by_chunk
from berkson.report.text import format_list

MAX_CELLS = 1000  # groups times combinations of `at` values
_ESTIMABILITY_TOLERANCE = 1e-9  # of a mean gradient, to which a single row of millions contributes more
# Keys that a record already has, or that a table formats as statistics.
_RESERVED_KEYS = frozenset("variable level kind class estimate std_error p_value lower upper statistic df vif".split())  # noqa: SIM905
# For each contrast: its title, and the scale on which its intervals are symmetric.
_CONTRASTS = {
    "difference": ("Average effects on the probability", "identity"),
    "ratio": ("Ratios of the average probability", "log"),
    "odds-ratio": ("Odds ratios of the average probability", "log"),
    "probability": ("Average predicted probability", "logit"),
}

GroupKey = tuple[Value | None, ...]


class _Variable(NamedTuple):
    node: Input | None  # None for average predictions
    kind: str | None
    levels: Sequence[Value | None]  # one for each effect
    terms: TermSubset
    is_linear: bool = False  # its effect is a derivative, and it is a design column that occurs in no other


class EffectQuery:
    """What to average. `contrast` is a key of _CONTRASTS, in which "probability" means the predictions themselves."""

    def __init__(
        self,
        scorer: Scorer,
        summary: Summary,
        variables: Names | None = None,
        contrast: str = "difference",
        at: Mapping[str, Any] | None = None,
        by: Names | None = None,
    ) -> None:
        self._scorer, self._summary, self._contrast = scorer, summary, contrast
        self._inputs = {node.name: node for node in scorer.encoder.inputs}
        self._term_indices = scorer.encoder.index_terms_by_input()
        nodes = [node for node in self._inputs.values() if node in self._term_indices]
        if variables is not None:
            nodes = list(dict.fromkeys(self._find_inputs("variables", _list_names(variables), self._inputs)))
        self._nodes: Sequence[Input | None] = [None] if contrast == "probability" else nodes
        if not self._nodes:
            raise ValueError("there is no variable whose effect could be estimated")
        self.by = self._resolve_names(_list_names(by or ()))
        self._settings = self._parse_settings({} if at is None else at)
        try:
            self._covariance, self._notes = summary.get_theta_covariance(), []
        except ValueError as reason:
            self._covariance, self._notes = None, [f"T{str(reason)[1:]}".rstrip(".") + "."]  # type: ignore[assignment]

    def estimate_effects(self, tables: Iterable[Table], confidence_level: float) -> ResultTable:
        summary, (sums, variables, notes) = self._summary, self._accumulate_sums(tables)
        effect_labels = [names for variable in variables for names in _label_effects(variable, summary.effect_classes)]
        labels, parts = [], []
        for group in sorted(sums, key=self._make_sort_key):
            weight, setting_sums = sums[group]
            for setting, variable_sums in zip(self._settings, setting_sums, strict=True):
                cell = self._label_cell(group, setting)
                parts.append(self._compare_means(variables, setting, [values / weight for values in variable_sums]))
                labels += [names | cell for names in effect_labels]
        estimates, std_errors = np.concatenate(parts, axis=1)
        if not np.isfinite(estimates).all():
            notes.append("An estimate is missing where it depends on an aliased term, or a term is undefined there.")
        if any(variable.kind == UNIT_CHANGE for variable in variables):
            notes.append("+1 compares each row with the same row after the variable increases by 1.")
        title, scale = _CONTRASTS[self._contrast]
        records = make_estimate_records(labels, estimates, std_errors, summary, confidence_level, scale)
        target = self._scorer.encoder.target.name
        if self._scorer.encoder.has_soft_labels:
            outcome = f"an event in {target}"
        elif len(summary.classes) == 2:
            outcome = f"{target} = {format_value(summary.classes[1])}"
        else:
            outcome = f"each class of {target}"
        return ResultTable(f"{title} of {outcome}", records, notes, confidence_level, summary.degrees_of_freedom)

    def _find_inputs(self, option: str, names: list[str], inputs: Mapping[str, Input]) -> list[Input]:
        parts = [part.strip() for name in names for part in ([name] if name in inputs else name.split(","))]
        try:
            return [inputs[name] for name in find_columns(parts, list(inputs))]
        except ValueError:
            problem = f"takes the model's variables, which are {format_list(list(inputs))}; not {format_list(parts)}"
            raise ValueError(f"{format_option(option)} {problem}") from None

    def _resolve_names(self, names: list[str]) -> list[str]:
        """Spell each of the model's variables in `names` as the model does."""
        spellings = {normalize_column_name(name): name for name in self._inputs} if names else {}
        return [name if name in self._inputs else spellings.get(normalize_column_name(name), name) for name in names]

    def _parse_settings(self, at: Mapping[str, Any]) -> list[dict[Input, Any]]:
        """Return each combination of the values in `at`, with levels as their codes."""
        if not isinstance(at, Mapping):
            raise ValueError(f"{format_option('at')} maps each variable to a value or a list of values")
        offset = self._scorer.encoder.offset_input
        inputs = {**({offset.name: offset} if offset else {}), **self._inputs}
        grid: dict[Input, list[Any]] = {}
        for name, values in at.items():
            node = self._find_inputs("at", [str(name)], inputs)[0]
            values = [values] if isinstance(values, str) or not np.iterable(values) else values
            grid[node] = [_encode_value(node, convert_to_value(value)) for value in values]
        if not 0 < math.prod(map(len, grid.values())) <= MAX_CELLS:
            raise ValueError(f"{format_option('at')} takes from 1 to {MAX_CELLS:,} combinations of values")
        return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    def _accumulate_sums(self, tables: Iterable[Table]) -> tuple[dict[GroupKey, Any], list[_Variable], list[str]]:
        """Return each group's weight and its sums by setting and variable; the variables; and notes."""
        scorer, has_gradient, unscored = self._scorer, self._covariance is not None, UnscoredRows()
        sums: dict[GroupKey, list[Any]] = {}
        variables: list[_Variable] = []
        group_inputs = [node for node in map(self._inputs.get, self.by) if isinstance(node, CategoricalInput)]
        is_weighted, values_per_row = False, len(scorer.encoder.groups) + 4 * len(scorer.coef) ** (1 + has_gradient)
        batches = (split_batches(scorer, table, unscored, values_per_row, is_grouped=bool(self.by)) for table in tables)
        for batch in chain.from_iterable(batches):
            variables = variables or [self._describe_variable(node, batch) for node in self._nodes]
            is_weighted = batch.weights is not None
            row_weights = np.ones(batch.row_count) if batch.weights is None else batch.weights
            for group, rows in self._split_groups(batch):
                weights, values = row_weights, batch.values
                if rows is not None:  # a column of `by` is constant in a group, and a scalar is faster
                    weights = row_weights.take(rows)
                    values = {
                        node: each.take(rows[0] if node in group_inputs else rows) for node, each in values.items()
                    }
                entry = sums.setdefault(group, [0.0, [[0.0] * len(variables) for _ in self._settings]])
                if len(sums) * len(self._settings) > MAX_CELLS:
                    options = f"{format_option('by')} and {format_option('at')}"
                    raise ValueError(f"{options} give more than {MAX_CELLS:,} combinations of values, the limit")
                entry[0] += weights.sum()
                for setting, variable_sums in zip(self._settings, entry[1], strict=True):
                    averager = BatchAverager(scorer, cell_values := values | setting, weights, has_gradient)
                    for index, batch_sums in enumerate(_sum_variables(averager, variables, cell_values)):
                        variable_sums[index] += batch_sums
        notes = [*self._notes, *unscored.format_notes()]
        if not sums:
            raise ValueError(" ".join(["there are no rows to average over.", *unscored.format_notes()]))
        if scorer.encoder.weights and not is_weighted:
            notes.append(f"There is no column {scorer.encoder.weights}, so each row counts once.")
        return sums, variables, notes

    def _select_terms(self, nodes: list[Input | None]) -> TermSubset:
        return TermSubset(self._scorer, [index for node in nodes if node for index in self._term_indices.get(node, ())])

    def _describe_variable(self, node: Input | None, batch: RowBatch) -> _Variable:
        terms = self._select_terms([node])
        if node is None:
            return _Variable(None, None, [None], terms)
        if isinstance(node, CategoricalInput):
            return _Variable(node, DISCRETE_CHANGE, node.levels[1:], terms)
        if moments := self._summary.variable_moments.get(node.name):
            is_binary = is_binary_variable(*moments)
        else:  # a version 1 file
            is_binary = bool(np.isin(batch.values[node], (0, 1)).all())
        if is_binary:
            return _Variable(node, DISCRETE_CHANGE, [1], terms)
        if self._contrast != "difference":
            return _Variable(node, UNIT_CHANGE, [None], terms)
        if isinstance(node, NumericFeature) and self._is_only_own_term(node):
            return _Variable(node, DERIVATIVE, [None], terms, is_linear=True)
        return _Variable(node, UNIT_CHANGE if _has_step(terms, node) else DERIVATIVE, [None], terms)

    def _is_only_own_term(self, node: NumericFeature) -> bool:
        encoder = self._scorer.encoder
        features = [encoder.features[index] for index in self._term_indices.get(node, ())]
        return features == [node] and node not in find_inputs(encoder.total_offset)

    def _split_groups(self, batch: RowBatch) -> Iterator[tuple[GroupKey, Any]]:
        """Yield the values of `by` that occur in `batch`, and the indices of their rows, or None for all rows."""
        if not self.by:
            yield (), None
            return
        columns = [self._encode_groups(name, batch) for name in self.by]
        keys = [codes.astype(np.min_scalar_type(len(labels))) for codes, labels in columns]  # for a radix sort
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.any([np.diff(key.take(order)) for key in keys], axis=0)) + 1
        for rows in np.split(order, starts):
            yield tuple(labels[codes[rows[0]]] for codes, labels in columns), rows

    def _encode_groups(self, name: str, batch: RowBatch) -> tuple[Any, Sequence[Value | None]]:
        if isinstance(node := self._inputs.get(name), CategoricalInput):
            return batch.values[node], node.levels
        column = batch.table.get_dictionary_column(name)
        entries, codes = np.unique(column.codes[batch.indices], return_inverse=True)
        return codes, [None if column.is_missing[code] else _make_label(column.dictionary[code]) for code in entries]

    def _make_sort_key(self, group: GroupKey) -> list[tuple[int, Any]]:
        keys: list[tuple[int, Any]] = []
        for name, value in zip(self.by, group, strict=True):
            if isinstance(node := self._inputs.get(name), CategoricalInput):
                value = node.levels.index(value)  # type: ignore[arg-type]
            keys.append((2, 0) if value is None else (isinstance(value, str), value))
        return keys

    def _label_cell(self, group: GroupKey, setting: Mapping[Input, Any]) -> Record:
        """Name each value by its column, with a prefix if a record already has that key."""
        labels: Record = {}
        values = [
            node.levels[value] if isinstance(node, CategoricalInput) else value for node, value in setting.items()
        ]
        for prefix, names, items in (("by", self.by, group), ("at", [node.name for node in setting], values)):
            for name, value in zip(names, items, strict=True):
                labels[f"{prefix}_{name}" if name in _RESERVED_KEYS or name in labels else name] = value
        return labels

    def _compare_means(self, variables: list[_Variable], setting: Mapping[Input, Any], means: list[Floats]) -> Floats:
        """Return the estimates, on the scale of their intervals, and their standard errors: two rows."""
        with np.errstate(divide="ignore", invalid="ignore"):
            effects = [part if len(part) == 1 else part[1:] - part[0] for part in map(self._transform_means, means)]
            stacked = np.concatenate(effects)
            result = np.full((2, *stacked.shape[:2]), np.nan)
            result[0] = stacked[..., 0]
            if self._covariance is not None:
                gradients = self._covariance.center_contrasts(stacked[..., 1:])
                result[1] = np.sqrt(self._covariance.compute_variances(gradients))
                if self._covariance.null_vectors is not None:
                    parts = zip(variables, split_by_chunk(gradients, effects), strict=True)
                    masks = [self._find_inestimable([variable.node, *setting], part) for variable, part in parts]
                    result[:, np.concatenate(masks)] = np.nan
        return result.reshape(2, -1)

    def _transform_means(self, means: Floats) -> Floats:
        """Convert mean probabilities, and their gradients, to the scale on which they are compared."""
        if self._contrast == "difference":
            return means
        values, gradients = means[..., :1], means[..., 1:]
        if self._contrast == "ratio":
            return np.concatenate([np.log(values), gradients / values], axis=2)
        return np.concatenate([np.log(values / (1 - values)), gradients / values / (1 - values)], axis=2)

    def _find_inestimable(self, changed_inputs: list[Input | None], gradients: Floats) -> Any:
        """Find the estimates that change an aliased column in a way that no training row does."""
        summary, columns = self._summary, self._select_terms(changed_inputs).columns
        aliased = columns[summary.aliased[summary.has_intercept :][columns]]
        gradients = gradients.reshape(*gradients.shape[:2], *summary.theta_shape)
        is_outside = summary.get_theta_covariance().find_inestimable(gradients, _ESTIMABILITY_TOLERANCE)
        return (is_outside & gradients[..., 1 + aliased].any(axis=3)).any(axis=2)


def estimate_marginal_effects(scorer: Scorer, summary: Summary, tables: Iterable[Table]) -> MarginalEffects:
    """Return the effects of all variables in the form that a summary stores."""
    records = EffectQuery(scorer, summary).estimate_effects(tables, summary.confidence_level).records()
    class_count, inputs = len(summary.effect_classes), {node.name: node for node in scorer.encoder.inputs}
    effect, std_error = (
        np.array([record[key] for record in records], float)
        .reshape(-1, class_count)
        .T.squeeze(0 if class_count == 1 else ())
        for key in ("estimate", "std_error")
    )
    records, names = records[::class_count], []
    for record in records:
        has_levels = isinstance(inputs[name := record["variable"]], CategoricalInput)
        names.append(f"{name}={format_value(record['level'])}" if has_levels else name)
    kinds = [record["kind"] for record in records]
    return summary.label_effects(effect, None if summary.std_error is None else std_error, kinds, names)


def _label_effects(variable: _Variable, classes: list[Any]) -> Iterator[Record]:
    for level, label in product(variable.levels, classes):
        names = variable.node and {"variable": variable.node.name, "level": level, "kind": variable.kind}
        yield {"class": label, **(names or {})}


def _sum_variables(averager: BatchAverager, variables: list[_Variable], values: Mapping[Input, Any]) -> list[Floats]:
    columns = [int(variable.terms.columns[0]) for variable in variables if variable.is_linear]
    linear_sums = iter(averager.sum_column_derivatives(columns)[:, None] if columns else ())
    return [next(linear_sums) if each.is_linear else _sum_variable(averager, each, values) for each in variables]


def _sum_variable(averager: BatchAverager, variable: _Variable, values: Mapping[Input, Any]) -> Floats:
    """Return the sums at each value that is compared, beginning with the reference; or the one sum of derivatives."""
    node, terms = variable.node, variable.terms
    if node is None:
        return averager.sum_actual_probabilities()[None]
    if variable.kind == DERIVATIVE and isinstance(node, NumericInput):
        return averager.sum_derivatives(terms, node)[None]
    compared = [values[node], values[node] + 1] if variable.kind == UNIT_CHANGE else range(1 + len(variable.levels))
    return np.array([averager.sum_probabilities(terms, {node: value}) for value in compared])


def _has_step(terms: TermSubset, variable: NumericInput) -> bool:
    """Whether `variable` enters through `cut` or a comparison, whose derivative is zero wherever it exists."""
    groups = terms.encoder.groups.values()
    nodes = (node for group in groups for root in (group.factor, group.code) for node in walk_expression(root))
    steps = (node for node in nodes if isinstance(node, Piecewise) and max(map(len, node.pieces)) == 1)
    return any(variable in find_inputs(step) for step in steps)


def _list_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(map(str, names)))


def _make_label(value: Value) -> Value:
    """Return a group's label as it is written, or as a number if that would be written the same."""
    text = format_value(value).strip()
    if not isinstance(value, bool) and text.isascii() and is_number(text) and "," not in text:
        number = float(text)
        if math.isfinite(number) and format_value(number) == text:
            return int(number) if number.is_integer() else number
    return value if isinstance(value, bool) else text


def _encode_value(node: Input, value: Value) -> Any:
    if isinstance(node, CategoricalInput):
        if (code := node.find_code(value)) < 0:
            problem = f"{value!r} is not a level of {node.name!r}, which has {format_list(node.levels)}"
            raise ValueError(f"{format_option('at')}: {problem}")
        return code
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{format_option('at')}: {node.name!r} takes finite numbers, not {value!r}")
    return number
