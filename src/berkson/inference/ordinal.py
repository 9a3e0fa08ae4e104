"""The summary of a proportional-odds model.

The solver's theta is one row: the first intercept, the coefficients, and the other intercepts' differences from the
first. Post-estimation sees a row for each cutpoint instead, with its own intercept and the shared coefficients.
"""

from dataclasses import asdict, dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.inference.distributions import HypothesisTest
from berkson.inference.summary import Summary
from berkson.inference.wald import Covariance


def expand_cutpoints(theta: Floats, n_columns: int) -> Floats:
    """Convert the solver's theta to a row for each cutpoint. A theta without extra parameters is only copied."""
    rows = theta[:, : 1 + n_columns].repeat(theta.shape[1] - n_columns, axis=0)
    rows[len(theta) :, 0] += theta[0, 1 + n_columns :]
    return rows


def make_cutpoint_names(classes: list[Any]) -> list[str]:
    return [f"{lower}|{upper}" for lower, upper in pairwise(classes)]


@dataclass(frozen=True, eq=False)
class OrdinalCovariance(Covariance):
    """Takes gradients by a row for each cutpoint, while `matrix` and `basis` refer to the solver's theta."""

    def change_basis(self, jacobian: Floats) -> Floats:
        width = 1 + len(self.center)
        rows = jacobian.reshape(*jacobian.shape[:-1], jacobian.shape[-1] // width, width)
        return super().change_basis(np.concatenate([rows.sum(axis=-2), rows[..., 1:, 0]], axis=-1))

    def compute_raw_covariances(self, Z: Floats) -> Floats:
        shifts = np.eye(len(self.matrix))[Z.shape[1] - 1 :]
        shifts[0] = 0
        shared, shifts = super().change_basis(np.pad(Z, [(0, 0), (0, len(shifts) - 1)])), super().change_basis(shifts)
        products = shared @ self.matrix
        border = products @ shifts.T
        variances: Floats = (products * shared).sum(axis=1)[:, None, None]
        return variances + border[:, None] + border[:, :, None] + shifts @ self.matrix @ shifts.T


@dataclass(repr=False, eq=False)
class OrdinalSummary(Summary):
    """A `Summary` whose terms are the columns and then the cutpoints, such as "Low|Medium".

    Attributes
    ----------
    proportional_odds_test : ChiSquaredTest or None
        The score test that one set of coefficients holds at every cutpoint. A small p-value is evidence against that.

    Examples
    --------
    >>> import berkson
    >>> summary = berkson.fit("loans.csv", "grade", features="age", ordered=True).summary()
    >>> summary.terms, summary.proportional_odds_test.degrees
    (['age', '1|2', '2|3'], 1)
    """

    @cached_property
    def proportional_odds_test(self) -> HypothesisTest | None:
        if self._likelihood is None or self.covariance_type != "model":
            return None
        from berkson.inference.proportional_odds import compute_score_test

        with self._likelihood.reopen_dataset():
            return compute_score_test(self._likelihood)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"proportional_odds_test": self.proportional_odds_test}

    @classmethod
    def from_parameters(cls, summary: Summary) -> Self:
        """Convert a summary whose terms are the entries of the solver's theta."""
        ordinal = cls(**{field.name: getattr(summary, field.name) for field in fields(summary)})
        column_count = ordinal.column_count
        cutpoints = -ordinal.expand_theta(summary.coef[None])[:, 0]
        ordinal.terms = summary.terms[1 : 1 + column_count] + make_cutpoint_names(summary.classes)
        ordinal.coef = np.append(summary.coef[1 : 1 + column_count], cutpoints)
        ordinal.has_intercept, ordinal.aliased, ordinal.test = False, np.roll(summary.aliased, -1), summary.test
        if (covariance := summary._covariance) is not None and summary.std_error is not None:
            ordinal.set_covariance(
                covariance.matrix, covariance.center[:column_count], covariance.basis, covariance.null_vectors
            )
            variances = ordinal.get_theta_covariance().compute_variances(ordinal.make_jacobian(ordinal._cutpoint_terms))
            ordinal.std_error = np.append(summary.std_error[1 : 1 + column_count], np.sqrt(variances))
        if summary.covariance_type not in ("model", None):
            ordinal.notes.append("There is no test of proportional odds: the score test assumes model-based errors.")
        return ordinal

    @property
    def column_count(self) -> int:
        return len(self.terms) - (len(self.classes) - 1)

    @property
    def _cutpoint_terms(self) -> NDArray[np.intp]:
        return np.arange(self.column_count, len(self.terms))

    @property
    def theta_shape(self) -> tuple[int, int]:
        return len(self.classes) - 1, 1 + self.column_count

    @property
    def parameter_indices(self) -> NDArray[np.intp]:
        row_count, width = self.theta_shape
        return np.append(np.arange(1, width), width * np.arange(row_count))

    @property
    def covariance_layout(self) -> tuple[tuple[int, int], NDArray[np.intp]]:
        return (1, len(self.terms)), np.arange(len(self.terms))

    def expand_theta(self, theta: Floats) -> Floats:
        return expand_cutpoints(theta, self.column_count)

    def set_covariance(self, matrix: Floats, center: Floats, basis: Floats | None, null_vectors: Floats | None) -> None:
        self._covariance = OrdinalCovariance(matrix, center, basis, self.degrees_of_freedom, null_vectors)

    def make_jacobian(self, indices: NDArray[np.intp]) -> Floats:
        return super().make_jacobian(indices) * np.where(indices < self.column_count, 1.0, -1.0)[:, None]

    def to_dict(self) -> dict[str, Any]:
        record, test = super().to_dict(), self.proportional_odds_test
        record["title"] = f"Log odds of a higher {self.target or 'class'}, and the cutpoints"
        return record | {"proportional_odds_test": test and {**asdict(test), "p_value": test.p_value}}

    def records(self) -> list[dict[str, Any]]:
        return [record | {"class": None} for record in self._make_term_records(self.classes[-1:])]
