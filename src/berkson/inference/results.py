"""The results of post-estimation: tables of tests and effects, contrasts and influence measures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from berkson.data.matrices import Floats, open_matrix
from berkson.data.prediction import EVENT_PROBABILITY
from berkson.inference.distributions import FTest, HypothesisTest, compute_p_values
from berkson.inference.summary import Summary
from berkson.inference.tables import convert_to_json_values
from berkson.inference.wald import compute_wald_intervals, compute_z
from berkson.kernels import extension

Record = dict[str, Any]


@dataclass(repr=False, eq=False)
class ResultTable:
    """A table of tests or estimates. It prints as text in a terminal and as HTML in a notebook.

    Attributes
    ----------
    title : str
    notes : list of str
        What qualifies the figures, and why any are missing.
    confidence_level : float
        Of the bounds `lower` and `upper`.
    degrees_of_freedom : int or None
        Of the t distribution, or of the denominator of F; None for the normal and chi-squared distributions.

    Examples
    --------
    >>> import berkson
    >>> record = berkson.fit("loans.csv", "default").test_terms().records()[2]
    >>> record["term"], record["df"]
    ('region', 2)
    """

    title: str
    _records: list[Record]
    notes: list[str] = field(default_factory=list)
    confidence_level: float = 0.95
    degrees_of_freedom: int | None = None

    def records(self) -> list[Record]:
        """Return a JSON-serializable dict for each row, as `pandas.DataFrame` accepts them."""
        return [dict(record) for record in self._records]

    def to_dict(self) -> Record:
        """Return the whole table as JSON-serializable values."""
        distribution = {"confidence_level": self.confidence_level, "degrees_of_freedom": self.degrees_of_freedom}
        return {"title": self.title, "records": self.records(), **distribution, "notes": list(self.notes)}

    def __repr__(self) -> str:
        from berkson.report.results import format_result_text

        return format_result_text(self.to_dict())

    def _repr_html_(self) -> str:
        from berkson.report.results import format_result_html

        return format_result_html(self.to_dict())


class _Field:
    """Exposes a key of a table's only record as an attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, table: ResultTable | None, owner: type) -> Any:
        return self if table is None else table._records[0][self._name]


class Estimate(ResultTable):
    """One function of the coefficients, as `Model.estimate_ratio` returns it.

    Attributes
    ----------
    estimate, std_error, p_value : float
        The p-value is that of a two-sided Wald test against zero.
    interval : ndarray of shape (2,)

    Examples
    --------
    >>> import berkson
    >>> berkson.fit("loans.csv", "default").estimate_ratio("age", "income").interval.shape
    (2,)
    """

    estimate, std_error, p_value = _Field(), _Field(), _Field()

    @property
    def interval(self) -> Floats:
        return np.array([self._records[0]["lower"], self._records[0]["upper"]], float)


class Contrast(Estimate):
    """A weighted sum of coefficients, as `Model.estimate_contrast` returns it.

    Attributes
    ----------
    estimate, std_error, p_value : float
        On the scale of the log odds. The p-value is that of a two-sided Wald test against zero.
    interval : ndarray of shape (2,)
    odds_ratio : float
    odds_ratio_interval : ndarray of shape (2,)
        The exponentials of `estimate` and `interval`.

    Examples
    --------
    >>> import berkson
    >>> berkson.fit("loans.csv", "default").estimate_contrast({"income": 10}).odds_ratio < 1
    True
    """

    @property
    def odds_ratio(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.estimate))

    @property
    def odds_ratio_interval(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.interval)


class ModelComparison(ResultTable):
    """The test of a model against a larger one, as `compare_models` returns it.

    Attributes
    ----------
    statistic : float
        Chi-squared or, if `degrees_of_freedom` is set, F.
    df : int
        The number of further coefficients in the larger model.
    p_value : float

    Examples
    --------
    >>> import berkson
    >>> smaller = berkson.fit("loans.csv", "default", ignore="region")
    >>> berkson.compare_models(smaller, berkson.fit("loans.csv", "default")).df
    2
    """

    statistic, df, p_value = _Field(), _Field(), _Field()


@dataclass(repr=False, eq=False)
class Diagnostics:
    """Influence measures and residuals, as `Model.compute_diagnostics` returns them.

    Arrays have an entry for each row of the source, which is NaN if the fit did not use that row. It prints
    as a table of the variance inflation factors, with the most influential rows.

    Attributes
    ----------
    leverage : ndarray of shape (n_rows,)
        The diagonal of the hat matrix, which sums to the number of coefficients.
    cooks_distance : ndarray of shape (n_rows,)
        The one-step approximation to the effect on the coefficients of deleting the row.
    pearson_residual : ndarray of shape (n_rows,) or (n_rows, n_classes)
    deviance_residual : ndarray of shape (n_rows,)
        With three or more classes it has no sign.
    vif : dict of term to float
        Generalized variance inflation factors (Fox and Monette 1992). A term whose columns are all aliased has NaN.

    Examples
    --------
    >>> import berkson, numpy as np
    >>> diagnostics = berkson.fit("loans.csv", "default").compute_diagnostics("loans.csv")
    >>> round(float(np.nansum(diagnostics.leverage)), 6)
    6.0
    """

    leverage: Floats
    cooks_distance: Floats
    pearson_residual: Floats
    deviance_residual: Floats
    vif: dict[str, float]

    def _make_table(self) -> ResultTable:
        factors = convert_to_json_values(np.array(list(self.vif.values())))
        records = [{"term": term, "vif": factor} for term, factor in zip(self.vif, factors, strict=True)]
        notes = [
            f"The largest {name} is {np.nanmax(values):.3g}, at row index {np.nanargmax(values)}."
            for name, values in {"leverage": self.leverage, "Cook's distance": self.cooks_distance}.items()
            if not np.isnan(values).all()
        ]
        return ResultTable("Variance inflation factors", records, notes)

    def __repr__(self) -> str:
        return repr(self._make_table())

    def _repr_html_(self) -> str:
        return self._make_table()._repr_html_()


def make_test_record(test: HypothesisTest | None, df: int) -> Record:
    return {"statistic": test and test.statistic, "df": df, "p_value": test and test.p_value}


def get_denominator_degrees(test: HypothesisTest) -> int | None:
    return test.denominator_degrees if isinstance(test, FTest) else None


def make_estimate_records(
    labels: Sequence[Record], estimates: Floats, std_errors: Floats | None, summary: Summary, level: float, scale: str
) -> list[Record]:
    """Return Wald statistics. `scale` is that of `estimates`: "identity", or "log" or "logit", which are inverted."""
    std_errors = np.full(len(estimates), np.nan) if std_errors is None else std_errors
    p_values = compute_p_values(compute_z(estimates, std_errors), summary.degrees_of_freedom)
    bounds = compute_wald_intervals(estimates, std_errors, level, summary.degrees_of_freedom)
    with np.errstate(over="ignore", invalid="ignore"):
        if scale == "log":
            estimates, bounds = np.exp(estimates), np.exp(bounds)
            std_errors = std_errors * estimates
        elif scale == "logit":
            std_errors = std_errors * compute_sigmoid(estimates) * compute_sigmoid(-estimates)
            estimates, bounds = compute_sigmoid(estimates), compute_sigmoid(bounds)
    columns = {"estimate": estimates, "std_error": std_errors, "p_value": p_values}
    columns |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    if scale == "logit":  # a probability of one half is no null hypothesis
        del columns["p_value"]
    rows = convert_to_json_values(np.array([*columns.values()]).T)
    return [label | dict(zip(columns, row, strict=True)) for label, row in zip(labels, rows, strict=True)]


def compute_sigmoid(logits: Floats) -> Floats:
    """Use the kernel, whose exponential is vectorized. NaN stays NaN."""
    column, result = np.ascontiguousarray(logits).reshape(-1, 1), np.empty((logits.size, 1))
    identity = np.ones((1, 1)), np.zeros(1)
    extension.predict_rows(open_matrix(column), extension.make_loss(2), *identity, None, EVENT_PROBABILITY, result)
    return result.reshape(logits.shape)
