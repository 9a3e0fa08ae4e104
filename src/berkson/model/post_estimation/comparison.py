"""`compare_models`: the test of a model against a larger one that contains it."""

import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.design import evaluate_design
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput, Input, NumericInput, Piecewise, walk_expression
from berkson.errors import format_option
from berkson.inference.distributions import ChiSquaredTest, HypothesisTest
from berkson.inference.ordinal import OrdinalSummary
from berkson.inference.results import ModelComparison, get_denominator_degrees, make_test_record
from berkson.inference.summary import INTERCEPT, Summary
from berkson.io.options import ReadOptions
from berkson.model.options import ReadKeywords
from berkson.model.post_estimation.methods import PostEstimationMethods
from berkson.model.post_estimation.moments import is_binary_variable
from berkson.report.text import format_list

_SPAN_TOLERANCE = 1e-7  # of a column's residual, relative to its norm
_PROBES_PER_COLUMN, _MIN_PROBES = 8, 1000


def compare_models(
    smaller: PostEstimationMethods,
    larger: PostEstimationMethods,
    source: Any = None,
    **read_options: Unpack[ReadKeywords],
) -> ModelComparison:
    """Test whether a larger model fits the same rows better than a model that is nested in it.

    The test is of the likelihood ratio or, if `larger` has robust, clustered or survey standard errors, Wald's.

    Parameters
    ----------
    smaller, larger : Model
        Unpenalized fits to the same rows. Nesting is decided by what the terms span, so `age` is in `ns(age, 3)`.
    source : path, data frame or dict of columns, optional
        The training rows. They are needed only if the nesting depends on the data, as when `smaller` has a column that
        merges the levels of one in `larger`.
    **read_options
        A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

    Returns
    -------
    ModelComparison
        With `statistic`, `df` and `p_value`.

    Raises
    ------
    ValueError
        If the models are not nested, were fitted to different rows, or support no test.

    Examples
    --------
    >>> import berkson
    >>> smaller = berkson.fit("loans.csv", "default")
    >>> berkson.compare_models(smaller, berkson.fit("loans.csv", "default", categorical="grade")).df
    1
    """
    if not (isinstance(smaller, PostEstimationMethods) and isinstance(larger, PostEstimationMethods)):
        raise TypeError("compare_models takes two models from berkson.fit or berkson.load")
    summaries = smaller._get_summary(), larger._get_summary()
    for model, summary in zip((smaller, larger), summaries, strict=True):
        if summary.std_error is None or summary.covariance_type is None:
            summary.get_theta_covariance()  # raises the reason
        model._check_unbounded()
        if model._is_firth:
            raise ValueError(
                "Firth's penalty differs between two models, so their likelihoods cannot be compared; test the larger "
                f"model's terms with {format_option('method', 'likelihood-ratio')}"
            )
    _check_same_rows(smaller.encoder, larger.encoder, *summaries)
    df = (summaries[1].n_parameters or 0) - (summaries[0].n_parameters or 0)
    if df <= 0:
        counts = f"they have {summaries[0].n_parameters} and {summaries[1].n_parameters}"
        raise ValueError(f"the second model must have more coefficients than the first, and {counts}")
    layouts = list(map(_make_layout, (smaller, larger)))
    if source is None:
        mapping = _map_by_terms(smaller.encoder, larger.encoder, *layouts)
    else:
        mapping = _map_by_rows(smaller, larger, source, ReadOptions(**read_options))
    if larger.encoder.strata:
        mapping = mapping[1:, 1:]
    if isinstance(summaries[0], OrdinalSummary):
        count = len(summaries[0].classes) - 1
        mapping = np.pad(mapping[1:, 1:], (0, count))
        mapping[-count:, -count:] = np.eye(count)
    test: HypothesisTest
    if summaries[1].covariance_type == "model":
        test = ChiSquaredTest("Likelihood-ratio", max(0.0, summaries[0].deviance - summaries[1].deviance), df)
    else:
        test = _run_wald_test(mapping[:, ~summaries[0].aliased], summaries[1])
    title, records = f"{test.name} test of the larger model against the smaller", [make_test_record(test, test.degrees)]
    return ModelComparison(title, records, degrees_of_freedom=get_denominator_degrees(test))


def _make_layout(model: PostEstimationMethods) -> Summary:
    """Return the summary's terms, with an intercept instead of cutpoints or strata, which absorb any constant."""
    summary = model._get_summary()
    if not (isinstance(summary, OrdinalSummary) or model.encoder.strata):
        return summary
    count = len(model.encoder.column_names)
    terms, aliased = [INTERCEPT, *summary.terms[:count]], np.append(False, summary.aliased[:count])
    return replace(summary, terms=terms, aliased=aliased, has_intercept=True)


def _check_same_rows(smaller: Encoder, larger: Encoder, first: Summary, second: Summary) -> None:
    if smaller.target.name != larger.target.name or set(first.classes) != set(second.classes):
        raise ValueError("the models predict different targets")
    if type(first) is not type(second) or smaller.strata != larger.strata:
        raise ValueError("the models are not nested: they must be both ordinal or neither, and have the same strata")
    if isinstance(first, OrdinalSummary) and first.classes != second.classes:
        raise ValueError("the models order the classes differently")
    if (smaller.weights, smaller.weight_type) != (larger.weights, larger.weight_type):
        raise ValueError("the models have different weights")
    if smaller.total_offset != larger.total_offset:
        raise ValueError("the models have different offsets")
    pairs = [(first.observations, second.observations)]
    if first.has_intercept == second.has_intercept:
        pairs.append((first.null_log_likelihood, second.null_log_likelihood))
    for node in set(smaller.inputs).intersection(larger.inputs) if first.variable_moments else ():
        (mean, variance), other = (summary.variable_moments.get(node.name, [0, 0]) for summary in (first, second))
        shift = 2 * abs(mean) + variance**0.5  # makes the tolerance meaningful for a mean near zero
        pairs += [(mean + shift, other[0] + shift), (variance + 1e-12 * mean**2, other[1] + 1e-12 * mean**2)]
    if not all(math.isclose(*pair, rel_tol=1e-8) for pair in pairs):
        raise ValueError(
            f"the models were fitted to different rows ({first.observations:,.0f} and {second.observations:,.0f} "
            "observations). Missing values can cause that: fit both to the rows that are complete for the larger model"
        )


def _map_by_terms(smaller: Encoder, larger: Encoder, first: Summary, second: Summary) -> Floats:
    """Return the matrix A for which the smaller design matrix is the larger times A, whatever the rows."""
    if first.has_intercept <= second.has_intercept and all(term in larger.features for term in smaller.features):
        return np.asarray(np.array(second.terms)[:, None] == np.array(first.terms), float)
    advice = "if they are nested in the training rows, pass those too"
    if extra := sorted({node.name for node in smaller.inputs} - {node.name for node in larger.inputs}):
        raise ValueError(f"the models are not nested: only the smaller has {format_list(extra)}; {advice}")
    row_count = max(_MIN_PROBES, _PROBES_PER_COLUMN * len(second.terms))
    values = _generate_probes(smaller, larger, second, row_count)
    designs = [evaluate_design(encoder, values, row_count)[0] for encoder in (smaller, larger)]
    is_defined = np.isfinite(designs[0]).all(axis=1) & np.isfinite(designs[1]).all(axis=1)
    if is_defined.sum() < 2 * len(second.terms):
        raise ValueError(f"the terms do not show whether the models are nested; {advice}")
    return _solve_mapping(designs[0][is_defined], designs[1][is_defined], first, second, False, f"; {advice}")


def _map_by_rows(
    smaller: PostEstimationMethods, larger: PostEstimationMethods, source: Any, options: ReadOptions
) -> Floats:
    from berkson.data.matrices import to_dense

    partitions = [model._read_training_rows(source, options)[0].dataset.partition for model in (smaller, larger)]
    first, second = (to_dense(partition.X) for partition in partitions if partition)
    small_layout, large_layout = map(_make_layout, (smaller, larger))
    return _solve_mapping(first, second, small_layout, large_layout, True, "")


def _generate_probes(smaller: Encoder, larger: Encoder, summary: Summary, row_count: int) -> dict[Input, Any]:
    """Return random values of both models' inputs, around the training values and around every break."""
    generator, values = np.random.default_rng(0), dict[Input, Any]()
    roots = (root for encoder in (smaller, larger) for group in encoder.groups.values() for root in group[:2])
    piecewise = [node for root in roots for node in walk_expression(root) if isinstance(node, Piecewise)]
    for node in larger.inputs:
        if isinstance(node, CategoricalInput):
            values[node] = generator.integers(len(node.levels), size=row_count)
            continue
        mean, variance = summary.variable_moments.get(node.name, [0.0, 1.0])
        centers = [mean, *{value for step in piecewise if step.operand == node for value in step.breaks}]
        values[node] = generator.choice(centers, row_count) + generator.normal(0, variance**0.5, row_count)
        if is_binary_variable(mean, variance):
            values[node] = generator.integers(2, size=row_count).astype(float)
    counterparts = {node.name: node for node in larger.inputs}
    for node in set(smaller.inputs) - values.keys():
        values[node] = _convert_probes(node, counterparts[node.name], values[counterparts[node.name]])
    for offset in filter(None, [larger.offset_input]):
        values.setdefault(offset, 0.0)
    return values


def _convert_probes(node: Input, counterpart: Input, values: Any) -> Any:
    """Express the values of `counterpart` as those of `node`, which is the same column with another type or order."""
    if isinstance(counterpart, NumericInput) and isinstance(node, NumericInput):
        return values
    levels = counterpart.levels if isinstance(counterpart, CategoricalInput) else values.tolist()
    if isinstance(node, CategoricalInput):
        converted = np.array([node.find_code(level) for level in levels])
    else:
        converted = np.array([node.fill_value if isinstance(level, str) else level for level in levels], float)
    if np.isnan(converted).any() or (isinstance(node, CategoricalInput) and converted.min() < 0):
        raise ValueError(f"the models are not nested: they take different values of {node.name!r}")
    return converted[values] if isinstance(counterpart, CategoricalInput) else converted


def _solve_mapping(
    small: Floats, large: Floats, first: Summary, second: Summary, is_training: bool, advice: str
) -> Floats:
    """Regress the smaller design on the larger, and raise ValueError unless the fit is exact."""
    if first.has_intercept:
        small = np.column_stack([np.ones(len(small)), small])
    large = np.column_stack([np.ones(len(large)), large]) if second.has_intercept else large.copy()
    large[:, second.aliased & is_training] = 0
    centers = [np.zeros(X.shape[1]) for X in (small, large)]
    if second.has_intercept:  # centering then leaves the span unchanged, and improves the conditioning
        centers[0][first.has_intercept :] = small[:, first.has_intercept :].mean(axis=0)
        centers[1][1:] = large[:, 1:].mean(axis=0)
    small, large = small - centers[0], large - centers[1]
    scales = np.linalg.norm(large, axis=0)
    scales[scales == 0] = 1
    mapping: Floats = np.linalg.lstsq(large / scales, small, rcond=1e-11)[0] / scales[:, None]
    is_outside = np.linalg.norm(small - large @ mapping, axis=0) > _SPAN_TOLERANCE * np.linalg.norm(small, axis=0)
    if names := [first.terms[index] for index in np.flatnonzero(is_outside & ~first.aliased)]:
        raise ValueError(f"the models are not nested: the larger cannot express {format_list(names)}{advice}")
    mapping[np.abs(mapping) * scales[:, None] < 1e-10 * np.linalg.norm(small, axis=0)] = 0
    mapping[0] += centers[0] - centers[1] @ mapping
    return mapping


def _run_wald_test(mapping: Floats, summary: Summary) -> HypothesisTest:
    """Test that each class's coefficients are in the column space of `mapping`."""
    assert summary.std_error is not None
    if mapping[summary.aliased].any():
        raise ValueError("the larger model has aliased terms, so a Wald test needs the training rows too")
    is_estimated, class_count = ~summary.aliased, summary.coef.size // len(summary.terms)
    scales = np.atleast_2d(summary.std_error)[0, is_estimated]  # which make the null space independent of the units
    basis = mapping[is_estimated] / scales[:, None]
    complement = np.linalg.qr(basis / np.linalg.norm(basis, axis=0), "complete")[0][:, basis.shape[1] :]
    contrasts = np.kron(np.eye(class_count), complement.T / scales)
    indices = np.flatnonzero(np.tile(is_estimated, class_count))
    estimates, jacobian = contrasts @ summary.coef.ravel()[indices], contrasts @ summary.make_jacobian(indices)
    if (test := summary.get_theta_covariance().test_contrasts(estimates, jacobian)) is None:
        raise ValueError("the covariance of the further coefficients is singular: there are too few clusters")
    return test
