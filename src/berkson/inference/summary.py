"""`Summary`: the coefficient table of a fit. Expensive statistics are computed on first use."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.errors import format_option
from berkson.inference.distributions import HypothesisTest, compute_p_values
from berkson.inference.tables import (
    DERIVATIVE,
    DISCRETE_CHANGE,
    DisplayedTable,
    MarginalEffects,
    make_columns,
    make_records,
)
from berkson.inference.wald import Covariance, compute_wald_intervals, compute_z

if TYPE_CHECKING:  # loading a model does not need the solvers
    from berkson.inference.firth_profile import FirthProfile
    from berkson.inference.likelihood import FittedLikelihood

INTERCEPT = "(intercept)"
COVARIANCE_TYPES = "model", "robust", "cluster", "survey"
MAX_SAVED_COEFFICIENTS = 300  # whose covariance takes about 0.5 MB of a model file


class GoodnessOfFit(NamedTuple):
    """The comparison of a fit to proportions with the saturated model."""

    pearson_chi_squared: float
    degrees: int | None  # the rows minus the estimated coefficients
    saturated_log_likelihood: float
    log_likelihood_constant: float  # the sum of the logarithms of the binomial coefficients


@dataclass(repr=False, eq=False)
class Summary(DisplayedTable):
    """The coefficient table and goodness-of-fit statistics, as `summarize` and `Model.summary` return them.

    Statistics that the fit does not support are None, and `notes` gives the reason. `print` shows the table.

    Attributes
    ----------
    terms : list of str
        The name of each coefficient, beginning with the intercept if `has_intercept`.
    classes : list
        The class labels.
    base : object
        The class against which the log odds are taken.
    coef : ndarray of shape (n_terms,) or (n_classes - 1, n_terms)
        Log odds ratios; with three or more classes, a row for each class except `base`.
    std_error, z, p_value, odds_ratio : ndarray shaped like `coef`
        P-values are two-sided. An aliased term has a coefficient of 0 and a standard error of NaN.
    interval, odds_ratio_interval : ndarray of shape (n_terms, 2) or (n_classes - 1, n_terms, 2)
        Confidence bounds, at `confidence_level`.
    covariance : ndarray of shape (coef.size, coef.size)
        The covariance of ``coef.ravel()``, with NaN for aliased terms.
    covariance_type : {"model", "robust", "cluster", "survey"}
        How it was estimated.
    confidence_level : float
    degrees_of_freedom : int or None
        Of the t distribution of `z`, for clustered and survey errors; otherwise `z` is normal.
    aliased : ndarray of bool, shape (n_terms,)
        The terms that are linear combinations of others.
    observations : float
        The number of rows, or the sum of the counts.
    n_parameters : int
        The number of estimated coefficients.
    log_likelihood, null_log_likelihood, deviance, null_deviance, aic, bic, mcfadden_r2 : float
        The null model has only the intercept and the offset. The deviance is -2 times the log likelihood. AIC and BIC
        do not count aliased terms, and BIC uses `observations`.
    residual_deviance : float
        The same as `deviance`. For trials and proportions, both deviances are relative to the saturated model.
    goodness_of_fit : named tuple or None
        For trials and proportions: `pearson_chi_squared`, and the residual `degrees` of freedom.
    test : ChiSquaredTest or FTest
        That all slopes are zero: `name`, `statistic`, `degrees`, `p_value` and, for F, `denominator_degrees`.
    effects : MarginalEffects or None
        The marginal effects that a `Model` has stored.
    notes : list of str
        How the standard errors were computed, or why there are none.

    Examples
    --------
    >>> import berkson
    >>> X, y = [[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
    >>> summary = berkson.summarize(berkson.LogisticRegression(alpha=0).fit(X, y), X, y, names=["treated"])
    >>> summary.terms
    ['(intercept)', 'treated']
    >>> summary.odds_ratio.round(3), summary.std_error.round(3)
    (array([0.333, 9.   ]), array([1.155, 1.633]))
    """

    terms: list[str]
    classes: list[Any]
    base: Any
    has_intercept: bool
    coef: Floats
    aliased: NDArray[np.bool_]
    observations: float
    log_likelihood: float
    null_log_likelihood: float
    std_error: Floats | None = None
    n_parameters: int | None = None
    notes: list[str] = field(default_factory=list)
    effects: MarginalEffects | None = None
    confidence_level: float = 0.95
    covariance_type: str | None = None
    degrees_of_freedom: int | None = None
    variable_moments: dict[str, list[float]] = field(default_factory=dict)  # a Model's inputs: mean and variance
    cluster_column: str | None = None  # of a Model
    target: str | None = None  # likewise
    goodness_of_fit: GoodnessOfFit | None = None
    _covariance: Covariance | None = None
    # These two refer to the training dataset.
    _likelihood: "FittedLikelihood | None" = None
    _profile: "FirthProfile | None" = None

    @property
    def z(self) -> Floats | None:
        return None if self.std_error is None else compute_z(self.coef, self.std_error)

    @cached_property
    def p_value(self) -> Floats | None:
        """Two-sided p-values: from `z` or, for Firth's method, from the penalized likelihood ratio."""
        if (z := self.z) is None:
            return None
        p_values = compute_p_values(z, self.degrees_of_freedom)
        return self._profile.replace_p_values(p_values) if self._profile else p_values

    @cached_property
    def interval(self) -> Floats | None:
        """Wald intervals or, if requested and for Firth's method, profile-likelihood intervals."""
        if self.std_error is None:
            return None
        intervals = compute_wald_intervals(self.coef, self.std_error, self.confidence_level, self.degrees_of_freedom)
        return self._profile.replace_intervals(intervals) if self._profile else intervals

    @cached_property
    def test(self) -> HypothesisTest | None:
        """The test that all slopes are zero. Only Firth's is deferred; `build_summary` assigns the others."""
        return self._profile.compute_overall_test() if self._profile else None

    @property
    def covariance(self) -> Floats | None:
        """The covariance of ``coef.ravel()``, with NaN for aliased terms; ValueError if the model's file omits it."""
        if self.std_error is None:
            return None
        covariance = self.get_theta_covariance()
        matrix = covariance.compute_joint_covariance(self.make_jacobian(np.arange(self.coef.size)))
        is_undefined = np.isnan(self.std_error).ravel()
        matrix[is_undefined] = matrix[:, is_undefined] = np.nan
        return matrix

    @property
    def theta_shape(self) -> tuple[int, int]:
        return 1 if self.coef.ndim == 1 else len(self.classes), len(self.terms) + (not self.has_intercept)

    @property
    def parameter_indices(self) -> NDArray[np.intp]:
        """The index in the flattened theta of each entry of `coef.ravel()`."""
        indices = np.arange(math.prod(self.theta_shape)).reshape(self.theta_shape)[:, 1 - self.has_intercept :]
        return (indices if self.coef.ndim == 1 else np.delete(indices, self.classes.index(self.base), 0)).ravel()

    @property
    def effect_classes(self) -> list[Any]:
        """The classes whose probabilities are reported: of two, only the event."""
        return self.classes[1:] if len(self.classes) == 2 else self.classes

    @property
    def covariance_layout(self) -> tuple[tuple[int, int], NDArray[np.intp]]:
        """The shape of the theta of the covariance's own matrix, and the indices there that are saved."""
        return self.theta_shape, self.parameter_indices

    def set_covariance(self, matrix: Floats, center: Floats, basis: Floats | None, null_vectors: Floats | None) -> None:
        self._covariance = Covariance(matrix, center, basis, self.degrees_of_freedom, null_vectors)

    def expand_theta(self, theta: Floats) -> Floats:
        """Convert the solver's theta to `theta_shape`."""
        return theta

    def get_theta_covariance(self) -> Covariance:
        """Return the covariance of theta, or raise ValueError with the reason that there is none."""
        if self._covariance is not None:
            return self._covariance
        if self.std_error is None:
            reason = next((note for note in self.notes if note.startswith("No standard errors")), "No standard errors.")
            raise ValueError(f"this fit has {reason[0].lower()}{reason[1:]}")
        if self.covariance_type is None:
            raise ValueError("this model was saved by an earlier version of berkson, without its covariance: refit it")
        raise ValueError(
            f"a model file holds the covariance of up to {MAX_SAVED_COEFFICIENTS} coefficients, and this model has "
            f"{self.coef.size:,}: use the model that berkson.fit returns, before saving it"
        )

    def make_jacobian(self, indices: NDArray[np.intp]) -> Floats:
        """Return the gradients by theta of the entries of `coef.ravel()` at `indices`."""
        contrasts = np.zeros((len(indices), math.prod(self.theta_shape)))
        contrasts[np.arange(len(indices)), self.parameter_indices[indices]] = 1
        return self.get_theta_covariance().center_contrasts(contrasts)

    @property
    def odds_ratio(self) -> Floats:
        return _compute_odds_ratios(self.coef)

    @property
    def odds_ratio_interval(self) -> Floats | None:
        return None if self.interval is None else _compute_odds_ratios(self.interval)

    @property
    def deviance(self) -> float:
        return 2 * (self._saturated_log_likelihood - self.log_likelihood)

    residual_deviance = deviance

    @property
    def _saturated_log_likelihood(self) -> float:
        return self.goodness_of_fit.saturated_log_likelihood if self.goodness_of_fit else 0.0

    @property
    def log_likelihood_constant(self) -> float:
        return self.goodness_of_fit.log_likelihood_constant if self.goodness_of_fit else 0.0

    @property
    def null_deviance(self) -> float:
        return 2 * (self._saturated_log_likelihood - self.null_log_likelihood)

    @property
    def aic(self) -> float | None:
        return None if self.n_parameters is None else 2 * (self.n_parameters - self.log_likelihood)

    @property
    def bic(self) -> float | None:
        return (
            None
            if self.n_parameters is None
            else math.log(self.observations) * self.n_parameters - 2 * self.log_likelihood
        )

    @property
    def mcfadden_r2(self) -> float | None:
        return 1 - self.log_likelihood / self.null_log_likelihood if self.null_log_likelihood else None

    def records(self) -> list[dict[str, Any]]:
        """Return a JSON-serializable dict for each coefficient, as `pandas.DataFrame` accepts them."""
        return self._make_term_records([label for label in self.classes if label != self.base])

    def _make_term_records(self, classes: list[Any]) -> list[dict[str, Any]]:
        columns = make_columns("coef", self.coef, self.std_error, self.p_value, self.interval)
        columns["odds_ratio"] = self.odds_ratio
        if (bounds := self.odds_ratio_interval) is not None:
            columns |= {"odds_ratio_low": bounds[..., 0], "odds_ratio_high": bounds[..., 1]}
        return make_records(classes, self.terms, self.aliased, columns)

    def to_dict(self) -> dict[str, Any]:
        """Return the whole table as JSON-serializable values."""
        names = "observations", "log_likelihood", "deviance", "null_deviance", "aic", "bic", "mcfadden_r2"
        options = "confidence_level", "covariance_type", "degrees_of_freedom"
        return {
            "target": self.target,
            "base": self.base,
            "terms": self.records(),
            **{name: getattr(self, name) for name in (*names, *options)},
            "test": self.test and {**asdict(self.test), "p_value": self.test.p_value},
            "goodness_of_fit": self.goodness_of_fit and self.goodness_of_fit._asdict(),
            "notes": list(self.notes),
        }

    def marginal_effects(self, categories: Sequence[Sequence[int]] = ()) -> MarginalEffects:
        """Compute the effect of each column on each class's probability, averaged over the training rows.

        Parameters
        ----------
        categories : sequence of sequences of int, default=()
            For each categorical variable, the indices in X of its 0/1 columns. Their effects are differences from the
            reference level. Any other 0/1 column is a category of its own. A `Model` supplies its own categories.

        Returns
        -------
        MarginalEffects
        """
        if self.effects and not categories:
            return self.effects
        if self._likelihood is None:
            raise ValueError(
                "marginal effects need the training rows, which neither a Model nor a pickle keeps: "
                f"request them when fitting, with {format_option('marginal_effects', True)}"
            )
        from berkson.inference.effects import compute_average_effects

        with self._likelihood.reopen_dataset() as dataset:
            effect, std_error, is_discrete = compute_average_effects(
                dataset, self.expand_theta(self._likelihood.theta), self._covariance, categories
            )
        columns = slice(self.has_intercept, self.has_intercept + dataset.n_columns)
        terms, aliased = self.terms[columns], self.aliased[columns]
        effect = squeeze_class_axis(np.where(aliased, np.nan, effect))
        if std_error is not None:
            std_error = squeeze_class_axis(np.where(aliased, np.nan, std_error))
        return self.label_effects(effect, std_error, np.where(is_discrete, DISCRETE_CHANGE, DERIVATIVE).tolist(), terms)

    def label_effects(
        self, effect: Floats, std_error: Floats | None, kinds: Sequence[str | None], terms: list[str]
    ) -> MarginalEffects:
        """Make a table of arrays shaped as in `MarginalEffects`. An effect of NaN is that of an aliased term."""
        is_aliased = np.asarray(np.atleast_2d(np.isnan(effect)).any(axis=0))
        distribution = self.confidence_level, self.degrees_of_freedom
        return MarginalEffects(terms, self.effect_classes, is_aliased, effect, std_error, kinds, *distribution)

    def release_dataset(self) -> None:
        """Compute the deferred p-values, intervals and test, and drop the references to the training rows."""
        vars(self).update(self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        """Return every statistic and none of the training rows, for pickles and copies."""
        deferred = {"p_value": self.p_value, "interval": self.interval, "test": self.test}
        return {**vars(self), **deferred, "_likelihood": None, "_profile": None}


def squeeze_class_axis(values: Floats) -> Floats:
    """Drop the first axis if it has length 1, as it does for two classes."""
    return values[0] if len(values) == 1 else values


def _compute_odds_ratios(log_odds: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(log_odds)
