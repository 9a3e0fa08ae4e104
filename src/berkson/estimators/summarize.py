"""`summarize`: the statistics of a fitted estimator on its training rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.store import check_not_dask
from berkson.estimators.base import LinearClassifier, get_fitted_classes, restore_result
from berkson.estimators.labels import factorize_groups
from berkson.estimators.strata import restore_partition
from berkson.estimators.training_data import make_dataset
from berkson.inference.covariance import CovarianceOptions
from berkson.inference.summarizing import build_summary
from berkson.inference.summary import Summary
from berkson.kernels import extension


def summarize(
    estimator: LinearClassifier,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    cov: str = "model",
    clusters: Any = None,
    weights_are: str | None = None,
    base: Any = None,
    names: Sequence[str] | None = None,
    strata: Any = None,
    confidence_level: float = 0.95,
    interval: str = "wald",
) -> Summary:
    """Compute the standard errors, p-values, intervals and odds ratios of a fitted estimator.

    Parameters
    ----------
    estimator : fitted berkson estimator
    X, y, sample_weight, offset, strata
        The arguments that `estimator.fit` was given.
    cov : {"model", "robust"}, default="model"
        The inverse of the information matrix, or the HC0 sandwich. After `fit_proba` it is always the latter.
    clusters : array-like of shape (n_samples,), optional
        The standard errors then allow for correlation among rows with the same label.
    weights_are : {"counts", "sampling"}, optional
        Whether the weights are frequency weights, or inverse sampling probabilities. The standard errors differ
        greatly, so `sample_weight` requires one or the other.
    base : label, optional
        With three or more classes, the reference class; by default the first.
    names : sequence of str, of length n_features, optional
        By default a data frame's column names, or x1, x2, ...
    confidence_level : float, default=0.95
        The coverage of the confidence intervals.
    interval : {"wald", "profile"}, default="wald"
        Intervals from the standard errors, or from the profile likelihood. Firth's method always uses the profile.

    Returns
    -------
    Summary

    Examples
    --------
    >>> from berkson import LogisticRegression, summarize
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> summary = summarize(LogisticRegression(alpha=0).fit(X, y), X, y, names=["dose"])
    >>> summary.terms[1], summary.std_error[1:].round(2)
    ('dose', array([0.91]))
    """
    result = restore_result(estimator, offset, "summarize")
    if clusters is not None:
        check_not_dask(X, "Clustering the standard errors")
    sampling = _has_sampling_weights(estimator, sample_weight is not None, cov, weights_are)
    classes = get_fitted_classes(estimator).tolist()
    if base is not None and result.loss.extra_parameter_count:
        raise ValueError("an ordinal model has no base class: omit base")
    if base is not None and base not in (classes if len(classes) > 2 else classes[:1]):
        raise ValueError(f"base must be {f'one of {classes}' if len(classes) > 2 else repr(classes[0])}, not {base!r}")

    thread_limit, rows = estimator._get_thread_limit(), np.s_[:]
    if result.loss.is_stratified or strata is not None or estimator._has_soft_labels:
        partition, rows = restore_partition(estimator, X, y, sample_weight, offset, strata)
        loss = extension.make_soft_loss(len(classes)) if estimator._has_soft_labels else result.loss
        dataset = Dataset.from_partition(partition, loss, thread_limit)
    else:
        labels, class_weight = get_fitted_classes(estimator), estimator.class_weight
        dataset, _ = make_dataset(X, y, sample_weight, offset, labels, class_weight, thread_limit, estimator._make_loss)
    estimator._check_columns(X, dataset.n_columns)
    cluster_codes = None if clusters is None else factorize_groups(clusters, np.shape(y)[0], "clusters")[rows]
    # Proportions vary less than 0/1 outcomes, so only a sandwich is valid for them.
    options = CovarianceOptions(cov == "robust" or estimator._has_soft_labels, sampling, cluster_codes)
    _check_interval_options(confidence_level, interval, options)
    return build_summary(
        dataset,
        result,
        terms=_get_term_names(estimator, names),
        classes=classes,
        base=0 if base is None else classes.index(base),
        covariance_options=options,
        confidence_level=float(confidence_level),
        interval=interval,
    )


def _check_interval_options(confidence_level: float, interval: str, options: CovarianceOptions) -> None:
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must be between 0 and 1, such as 0.95, not {confidence_level!r}")
    if interval not in ("wald", "profile"):
        raise ValueError(f"interval must be 'wald' or 'profile', not {interval!r}")
    if interval == "profile" and options.covariance_type != "model":
        raise ValueError("interval='profile' rests on the likelihood: omit cov, clusters and sampling weights")


def _has_sampling_weights(estimator: LinearClassifier, has_weights: bool, cov: str, weights_are: str | None) -> bool:
    if cov not in ("model", "robust"):
        raise ValueError(f"cov must be 'model' or 'robust', not {cov!r}; for clustered errors, pass clusters=")
    if has_weights and weights_are not in ("counts", "sampling"):
        raise ValueError(
            "Standard errors depend on what the weights mean: pass weights_are='counts' if each is a number of "
            "identical rows, or weights_are='sampling' if they are survey or inverse-probability weights."
        )
    if weights_are is not None and not has_weights:
        raise ValueError("weights_are describes sample_weight, which was not given")
    if estimator.class_weight is not None and weights_are == "counts":
        raise ValueError("class_weight acts as a sampling weight, and cannot be summarized together with counts")
    return weights_are == "sampling" or estimator.class_weight is not None


def _get_term_names(estimator: LinearClassifier, names: Sequence[str] | None) -> list[str]:
    terms = getattr(estimator, "feature_names_in_", None) if names is None else names
    if terms is None:
        return [f"x{number}" for number in range(1, estimator.n_features_in_ + 1)]
    if len(terms) != estimator.n_features_in_:
        raise ValueError(f"names has {len(terms)} entries, for {estimator.n_features_in_} columns")
    return list(map(str, terms))
