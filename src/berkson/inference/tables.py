"""Tables with a record for each class and term: their conversion to JSON values, and `MarginalEffects`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.inference.distributions import compute_p_values
from berkson.inference.wald import compute_wald_intervals, compute_z

EFFECT_KINDS = DERIVATIVE, DISCRETE_CHANGE, UNIT_CHANGE = "dy/dx", "discrete", "+1"


class DisplayedTable:
    """Displays `to_dict()` as text in a terminal and as HTML in a notebook."""

    to_dict: Callable[..., dict[str, Any]]

    def __repr__(self) -> str:
        from berkson.report.summary import format_text

        return format_text(self.to_dict())

    def _repr_html_(self) -> str:
        from berkson.report.summary import format_html

        return format_html(self.to_dict())


@dataclass(repr=False, eq=False)
class MarginalEffects(DisplayedTable):
    """Average marginal effects on the class probabilities, as `Summary.marginal_effects` returns them.

    Attributes
    ----------
    terms : list of str
        The column names, without the intercept.
    classes : list
        The event class if there are two classes, and otherwise every class.
    aliased : ndarray of bool, shape (n_terms,)
        The aliased terms, whose effects are NaN.
    effect : ndarray of shape (n_terms,) or (n_classes, n_terms)
        The mean derivative of the probability or, for a level or a 0/1 column, its mean change from the reference.
    std_error : ndarray of the same shape, or None
        Delta-method standard errors; None if the fit supports none.
    kinds : list of str
        For each term, "dy/dx" for a derivative, "discrete" for a change of level, or "+1" for an increase by one.
    confidence_level, degrees_of_freedom
        As in the `Summary`.

    Examples
    --------
    >>> import berkson
    >>> X, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
    >>> summary = berkson.summarize(berkson.LogisticRegression(alpha=0).fit(X, y), X, y)
    >>> effects = summary.marginal_effects()
    >>> effects.effect.round(3), effects.std_error.round(3)
    (array([0.5]), array([0.306]))
    """

    terms: list[str]
    classes: list[Any]
    aliased: NDArray[np.bool_]
    effect: Floats
    std_error: Floats | None
    kinds: Sequence[str | None]  # None in a version 1 model file
    confidence_level: float
    degrees_of_freedom: int | None

    def records(self) -> list[dict[str, Any]]:
        """Return a JSON-serializable dict for each effect, with its kind, z statistic, p-value and interval."""
        p_value = interval = None
        if self.std_error is not None:
            p_value = compute_p_values(compute_z(self.effect, self.std_error), self.degrees_of_freedom)
            interval = compute_wald_intervals(
                self.effect, self.std_error, self.confidence_level, self.degrees_of_freedom
            )
        columns = make_columns("effect", self.effect, self.std_error, p_value, interval)
        records = make_records(self.classes, self.terms, self.aliased, columns)
        return [record | {"kind": kind} for record, kind in zip(records, cycle(self.kinds))]

    def to_dict(self) -> dict[str, Any]:
        """Return the whole table as JSON-serializable values."""
        distribution = {"confidence_level": self.confidence_level, "degrees_of_freedom": self.degrees_of_freedom}
        return {"terms": self.records(), **distribution, "notes": []}


def convert_to_json_values(values: Floats | None) -> Any:
    """Return nested lists, with None for NaN and infinity, which JSON cannot represent."""
    return None if values is None else np.where(np.isfinite(values), values, np.array(None)).tolist()


def make_columns(name: str, estimates: Floats, std_error: Any, p_value: Any, interval: Any) -> dict[str, Floats]:
    if std_error is None:
        return {name: estimates}
    bounds = {f"{name}_low": interval[..., 0], f"{name}_high": interval[..., 1]}
    return {name: estimates, "std_error": std_error, "z": compute_z(estimates, std_error), "p_value": p_value} | bounds


def make_records(
    classes: Sequence[Any], terms: Sequence[str], aliased: NDArray[np.bool_], columns: dict[str, Floats]
) -> list[dict[str, Any]]:
    labels = [(label, *term) for label in classes for term in zip(terms, aliased.tolist(), strict=True)]
    rows = zip(labels, *(convert_to_json_values(column.ravel()) for column in columns.values()), strict=True)
    keys = "class", "term", "aliased", *columns
    return [dict(zip(keys, (*label, *values), strict=True)) for label, *values in rows]
