"""Selecting the ordinal or conditional model from the options, and the notes that explain or suggest one."""

from dataclasses import replace

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.strata import StratumCounts
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput
from berkson.errors import format_option
from berkson.io.values import Value, convert_to_value, format_value
from berkson.model.methods import Estimate
from berkson.model.options import FitOptions
from berkson.report.text import format_count, format_list

# With fewer rows for each level than this, a coefficient for each level biases all the others away from zero.
_MIN_ROWS_PER_LEVEL = 10
_MIN_STRATUM_LEVELS = 10  # fewer levels are an ordinary category in a small table


def select_family(encoder: Encoder, options: FitOptions, is_target_ordered: bool) -> Encoder:
    """Return `encoder` with the loss that `options` select. `is_target_ordered` says that its source ranks it."""
    target = encoder.target
    if encoder.strata and len(target.levels) > 2:
        raise ValueError(
            f"{format_option('strata')} needs two classes, and {target.name!r} has {format_list(target.levels)}; "
            "for a choice among alternatives, give each alternative a row, with a target that marks the chosen one"
        )
    if encoder.strata and not encoder.features:
        raise ValueError(f"{format_option('strata')} removes the intercept, so the model needs at least one term")
    if encoder.strata:
        return replace(encoder, has_intercept=False)
    if options.ordered is False:
        return encoder
    if not encoder.has_intercept:
        raise ValueError(
            f"the cutpoints of {format_option('ordered')} are intercepts, so the formula must keep its own"
        )
    if options.ordered is not True:
        target = _order_classes(target, options)
    elif not is_target_ordered:
        target = replace(target, levels=_sort_numeric_classes(target))
    return replace(encoder, target=target, is_ordered=True)


def _sort_numeric_classes(target: CategoricalInput) -> list[Value]:
    try:
        return sorted(target.levels, key=float)
    except ValueError:
        raise ValueError(
            f"the classes of {target.name!r} are text with no declared order: list them from lowest to highest, in the "
            f"form {format_option('ordered', target.levels[:10])}"
        ) from None


def _order_classes(target: CategoricalInput, options: FitOptions) -> CategoricalInput:
    requested = options.ordered.split(",") if isinstance(options.ordered, str) else list(options.ordered)  # type: ignore[arg-type]
    # A listed class that no usable row has is skipped, so that one list serves every subset of the data.
    codes = [code for code in (target.find_code(convert_to_value(label)) for label in requested) if code >= 0]
    if omitted := [level for code, level in enumerate(target.levels) if code not in codes]:
        raise ValueError(f"{format_option('ordered')} omits {format_list(omitted)}, which {target.name!r} contains")
    if len(codes) > len(target.levels):
        raise ValueError(f"{format_option('ordered', requested)} lists a class twice")
    return replace(target, levels=[target.levels[code] for code in codes])


def describe_target(encoder: Encoder) -> str:
    name, classes = encoder.target.name, list(map(format_value, encoder.target.levels))
    if encoder.has_soft_labels:
        has_trials = encoder.weight_type == "trials"
        return f"{name} counts events, out of {encoder.weights} trials." if has_trials else f"{name} is a proportion."
    if len(classes) == 2:
        return f"The event is {name} = {classes[1]}, against {classes[0]}."
    if encoder.is_ordered:
        return f"{name} has {len(classes)} ordered classes, fitted by proportional odds: {format_list(classes)}."
    return f"{name} has {len(classes)} classes, fitted by the multinomial model: {format_list(classes)}."


def suggest_family(encoder: Encoder, dataset: Dataset, options: FitOptions, is_target_ordered: bool) -> list[str]:
    """Return notes on what suggests that another model suits the data."""
    name, class_count = encoder.target.name, len(encoder.target.levels)
    if is_target_ordered and class_count > 2 and not encoder.is_ordered:
        return [
            f"{name} is declared as ordered, which the multinomial model ignores; "
            f"{format_option('ordered', True)} uses the order."
        ]
    if class_count > 2 or encoder.strata or encoder.is_sparse or options.alpha:
        return []
    return [
        f"{node.name} has {len(node.levels):,} levels, with {dataset.total_weight / len(node.levels):.1f} rows for "
        "each, which biases every coefficient away from zero; if the levels are matched sets or subjects, "
        f"{format_option('strata', node.name)} fits the conditional model."
        for node in encoder.inputs
        if isinstance(node, CategoricalInput)
        and len(node.levels) >= _MIN_STRATUM_LEVELS
        and dataset.total_weight < _MIN_ROWS_PER_LEVEL * len(node.levels)
    ]


def describe_strata(name: str, counts: StratumCounts) -> list[str]:
    """Return the notes on the strata, or raise ValueError if none is informative."""
    if not counts.informative:
        raise ValueError(f"no stratum of {name!r} has both classes, so the conditional likelihood has no information")
    notes = [
        f"Conditional on the number of events for each value of {name}. Informative strata: {counts.informative:,}."
    ]
    if counts.uninformative:
        strata = "1 stratum" if counts.uninformative == 1 else f"{counts.uninformative:,} strata"
        rows = format_count(counts.uninformative_rows, "row")
        notes.append(f"Dropped {strata} ({rows}) as uninformative: with only one class, they do not affect the fit.")
    return notes


def drop_constant_terms(dataset: Dataset, encoder: Encoder, estimate: Estimate) -> Estimate:
    """Name the columns that are constant within every stratum. Under a penalty they are 0 only up to rounding."""
    result = estimate.result
    if not encoder.strata or (result.penalty.is_zero and not result.aliased):
        return estimate
    from berkson.diagnostics.reductions import find_constant_columns

    if not (columns := find_constant_columns(dataset)):
        return estimate
    coef, names = result.coef.copy(), format_list([encoder.column_names[column] for column in columns], 30)
    coef[:, columns] = np.clip(0, *bounds.select_columns(columns)) if (bounds := result.penalty.bounds) else 0
    notes = [] if set(result.collinear) == set(columns) else estimate.notes  # which would only repeat this note
    note = f"Dropped as constant within every stratum, so only their interactions can be estimated: {names}."
    result = result._replace(coef=coef, aliased=sorted({*result.aliased, *columns}))
    return replace(estimate, result=result, notes=[note, *notes])
