"""`fit`: from a file or a data frame to a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal, Never

import numpy as np

from berkson.encoding.roles import Names
from berkson.errors import format_option
from berkson.io.atomic_write import Path
from berkson.io.names import find_nearest_name
from berkson.io.options import NaValues
from berkson.model.bounds import BoundsOption
from berkson.model.model import Model
from berkson.model.options import FitOptions, IntervalMethod, LossName, Method, MissingPolicy
from berkson.model.training import train_model

_OPTION_NAMES = [field.name for field in fields(FitOptions)]
_COLUMN_OPTIONS = "weights", "counts", "trials", "offset", "cluster", "strata", "survey_strata", "population_size"
# For keywords of `Model`, the estimators and statsmodels.
_OPTION_HINTS = {
    "save": "call the model's save method",
    "data": "the data is the first argument, as in fit(frame, 'y ~ x')",
    "standardize": "write scale=",
    "cov_type": "write robust=True or cluster='COLUMN'",
}


def fit(
    source: Any,
    target: str | None = None,
    *,
    formula: str | None = None,
    positive: object = None,
    ordered: bool | str | Sequence[object] = False,
    strata: str | None = None,
    features: Names | None = None,
    ignore: Names = (),
    categorical: Names = (),
    reference: Mapping[str, object] | Names = (),
    weights: str | None = None,
    counts: str | None = None,
    trials: str | None = None,
    offset: str | None = None,
    missing: MissingPolicy = "drop",
    holdout: float | None = None,
    seed: int = 0,
    threshold: float = 0.5,
    alpha: float | Literal["cv"] | None = None,
    l1_ratio: float = 0.0,
    bounds: BoundsOption = None,
    firth: bool = False,
    scale: bool = True,
    robust: bool = False,
    cluster: str | None = None,
    survey_strata: str | None = None,
    population_size: str | None = None,
    confidence_level: float = 0.95,
    interval: IntervalMethod = "wald",
    marginal_effects: bool = False,
    method: Method = "newton",
    learning_rate: float | Literal["auto"] = "auto",
    iterations: int | None = None,
    loss: LossName = "log",
    shuffle: bool = True,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    header: bool | None = None,
    na_values: NaValues | None = None,
    sheet: str | int | None = None,
    stream: bool | None = None,
    n_threads: int | None = None,
    progress: bool = False,
    report: Path | None = None,
    **unknown: Never,
) -> Model:
    """Fit a logistic regression to a table.

    Parameters
    ----------
    source : path, list of paths, data frame or dict of columns
        The training data. Files are delimited text, LIBSVM, Parquet, Feather, Excel, Stata, SPSS, SAS or ARFF.
        A Dask data frame is fitted out of core.
    target : str, optional
        The column to predict. Default: the last column. If it contains "~" and names no column, it is `formula`.
    formula : str, optional
        The target and the terms, such as ``"default ~ log(income) + ns(age, 3) * region"``. Requires formulaic.
    positive : label, optional
        The event class of a binary target. Default: the later of the two in declared or sorted order.
    ordered : sequence of labels or True, optional
        Fit proportional odds to these classes, from lowest to highest. True takes the declared or numeric order.
    strata : str, optional
        A column of matched sets, subjects or choice situations. The fit is conditional on the events in each.
    features : str or sequence of str, optional
        Use only these columns. Default: every column that has no other role and is not an identifier.
    ignore : str or sequence of str, optional
        Columns to exclude.
    categorical : str or sequence of str, optional
        Columns to treat as categorical even if they are numeric.
    reference : mapping of column to level, or "COL=LEVEL" strings, optional
        The reference level of a categorical column, or the base class of the target.
        Default: the first level in declared or sorted order.
    weights : str, optional
        A column of sampling weights, which are rescaled to a mean of 1.
    counts : str, optional
        A column of frequency weights: the number of observations that each row represents.
    trials : str, optional
        A column with each row's number of trials. The target is then its number of events.
    offset : str, optional
        A column added to the log odds with a fixed coefficient of 1. Not for multinomial models.
    missing : {"drop", "impute", "error"}, default "drop"
        Drop the rows with missing feature values, fill those values, or raise ValueError.
    holdout : float, optional
        The fraction of each class to exclude from training and evaluate the model on.
    seed : int, default 0
        The random seed for `holdout` and `shuffle`.
    threshold : float, default 0.5
        The smallest probability that predicts the event. Binary targets only.
    alpha : float or "cv", optional
        The penalty strength, or "cv" to select it by five-fold cross-validation. By default there is no penalty, and
        separated classes are fitted by Firth's method or, where that does not apply, with ``alpha=1``.
    l1_ratio : float, default 0
        The elastic-net mixing parameter: 0 is ridge and 1 is lasso.
    bounds : mapping of term to (lower, upper), or "COL=LOWER:UPPER" strings, optional
        Limits on coefficients, in their own units; None or an empty string is no limit. Not for multinomial models.
    firth : bool, default False
        Use Firth's bias-reduced fit, with profile-likelihood intervals. Binary targets only.
    scale : bool, default True
        Apply the penalty and gradient descent to standardized columns. Coefficients are always in the original units.
    robust : bool, default False
        Report sandwich (HC0) standard errors. The target may then be proportions, from 0 to 1.
    cluster : str, optional
        A column of cluster identifiers, for cluster-robust standard errors.
    survey_strata : str, optional
        A column of the strata within which a survey sampled its clusters or, without `cluster`, its rows.
    population_size : str, optional
        A column with the number of clusters or rows in each stratum's population, for the finite population correction.
    confidence_level : float, default 0.95
        The coverage of the confidence intervals.
    interval : {"wald", "profile"}, default "wald"
        Intervals from the standard errors, or from the profile likelihood. Firth's method always uses the profile.
    marginal_effects : bool, default False
        Compute each term's average marginal effect, for ``summary().marginal_effects()``.
    method : {"newton", "batch", "sgd"}, default "newton"
        Newton's method, batch gradient descent or stochastic gradient descent.
    learning_rate : float or "auto", default "auto"
        A constant step size for gradient descent, or "auto" for an adaptive one.
    iterations : int, optional
        The exact number of gradient descent steps or epochs. Default: until convergence.
    loss : {"log", "brier"}, default "log"
        The loss that ``method="sgd"`` minimizes.
    shuffle : bool, default True
        Whether ``method="sgd"`` visits the rows in a new random order in each epoch.
    encoding : str, default "utf-8-sig"
        The character encoding of a text file.
    decimal : {".", ","}, optional
        The decimal separator. Default: detected.
    header : bool, optional
        Whether a text file starts with column names. Default: detected.
    na_values : str, number or sequence of them, optional
        The codes of a missing value, in place of NA, NULL and the other defaults. An empty value is always missing.
        They are saved with the model.
    sheet : str or int, optional
        The name or zero-based index of a workbook's sheet. Required if several sheets have content.
    stream : bool, optional
        Whether to keep the rows in a temporary file. Default: only if they are too large for memory.
    n_threads : int, optional
        The maximum number of threads. Default: one for each available CPU.
    progress : bool, default False
        Show progress on standard error.
    report : path, optional
        Write an HTML report to this file. Requires matplotlib.

    Returns
    -------
    Model
        The fitted model. Its `notes` record each decision about the columns and rows.

    Raises
    ------
    ValueError
        If the data or an option is invalid.
    SeparationError
        If the classes are separated and `alpha` was given but is too small for a finite optimum.

    Examples
    --------
    >>> import berkson
    >>> model = berkson.fit("loans.csv", "default", categorical=["grade"], missing="impute")
    >>> model.terms
    ['income', 'age', 'region=south', 'region=west', 'grade=2', 'grade=3']
    """
    arguments = locals()
    _check_arguments(arguments)
    options = FitOptions(**{name: arguments[name] for name in _OPTION_NAMES})
    if report is None:
        return train_model(source, options).model
    from berkson.model.reporting import check_report, write_report

    check_report(report, source)
    training = train_model(source, options, in_memory_for=format_option("report"))
    write_report(report, training)
    return training.model


def _is_collection(value: object) -> bool:
    return not isinstance(value, str | None) and np.iterable(value)


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    if _is_collection(arguments["target"]):
        if isinstance(arguments["source"], str) and "~" in arguments["source"]:
            raise TypeError(f"the formula is the second argument: {_OPTION_HINTS['data']}")
        raise TypeError("target is the name of a column; for separate X and y, use berkson.LogisticRegression")
    for name in _COLUMN_OPTIONS:
        if _is_collection(arguments[name]):
            raise TypeError(f"{name} is the name of one column of the data, not a {type(arguments[name]).__name__}")
    for name in arguments["unknown"]:
        if name in _OPTION_HINTS:
            hint = _OPTION_HINTS[name]
        elif nearest_name := find_nearest_name(name, _OPTION_NAMES):
            hint = f"did you mean {nearest_name!r}?"
        else:
            hint = f"it takes {', '.join(_OPTION_NAMES)}"
        raise TypeError(f"fit() has no option {name!r}; {hint}")
