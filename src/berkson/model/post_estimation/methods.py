"""The post-estimation methods of `Model`. Each imports its implementation on first use, so that loading stays fast."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from berkson.data.matrices import Floats, Mask
from berkson.encoding.roles import Names
from berkson.encoding.scorer import Scorer
from berkson.errors import format_option
from berkson.inference.summary import Summary
from berkson.io.options import ReadOptions
from berkson.io.table import Table
from berkson.model.options import ReadKeywords, check_option

if TYPE_CHECKING:
    from berkson.inference.likelihood import FittedLikelihood
    from berkson.inference.results import Contrast, Diagnostics, Estimate, ResultTable

_Coefficients = str | tuple[Any, str] | Mapping[Any, float]


@dataclass(eq=False, repr=False)
class PostEstimationMethods(Scorer):
    """A scorer with the summary of its fit. The methods use the fit's type of covariance and degrees of freedom."""

    details: dict[str, Any] = field(default_factory=dict)  # JSON values that describe the fit, saved unchanged
    _summary: Summary | None = None

    def test_terms(
        self,
        source: Any = None,
        method: Literal["wald", "likelihood-ratio"] = "wald",
        **read_options: Unpack[ReadKeywords],
    ) -> "ResultTable":
        """Test each term: that all of its coefficients, for every class, are zero.

        Parameters
        ----------
        source : path, data frame or dict of columns, optional
            The training rows, which only the likelihood-ratio test needs.
        method : {"wald", "likelihood-ratio"}, default "wald"
            The second refits without each term, and needs model-based standard errors.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        ResultTable
            Its `records()` have `term`, `statistic`, `df` and `p_value`. With clusters, the statistic is F.

        Examples
        --------
        >>> import berkson
        >>> [(record["term"], record["df"]) for record in berkson.fit("loans.csv", "default").test_terms().records()]
        [('income', 1), ('age', 1), ('region', 2), ('grade', 1)]
        """
        from berkson.model.post_estimation import hypotheses

        _check_choice("method", method, "wald", "likelihood-ratio")
        if method == "wald":
            if isinstance(source, str) and source != "-" and not os.path.exists(source):  # probably a method's name
                hint = f"to select the other test, give {format_option('method', 'likelihood-ratio')}"
                raise ValueError(f"there is no file of training rows named {source!r}; {hint}")
            return hypotheses.run_wald_tests(self, self._get_summary(), self._is_firth)
        hypotheses.check_likelihood_ratio(self._get_summary())
        self._check_unbounded()
        if source is None:
            raise ValueError(f"{format_option('method', method)} refits the model, so it needs the training rows")
        likelihood, _ = self._read_training_rows(source, ReadOptions(**read_options))
        return hypotheses.run_likelihood_ratio_tests(self.encoder, likelihood, self._is_firth)

    def estimate_contrast(self, weights: Mapping[Any, float], *, confidence_level: float | None = None) -> "Contrast":
        """Estimate a weighted sum of coefficients, such as the difference between two levels.

        Parameters
        ----------
        weights : mapping of term to float
            Terms are named as in ``summary().terms``. In a multinomial model, each key is ``(class, term)``.
        confidence_level : float, optional
            Default: that of the fit.

        Returns
        -------
        Contrast
            With `estimate`, `std_error`, `p_value`, `interval`, `odds_ratio` and `odds_ratio_interval`.

        Examples
        --------
        >>> import berkson
        >>> model = berkson.fit("loans.csv", "default")
        >>> model.estimate_contrast({"region=south": 1, "region=west": -1}).interval.shape
        (2,)
        """
        from berkson.model.post_estimation.hypotheses import estimate_contrast

        level = self._resolve_level(confidence_level)
        return estimate_contrast(self, self._get_summary(), weights, level, self._is_firth)

    def estimate_ratio(
        self, numerator: _Coefficients, denominator: _Coefficients, *, confidence_level: float | None = None
    ) -> "Estimate":
        """Estimate a ratio of coefficients, such as a willingness to pay, with its delta-method standard error.

        Parameters
        ----------
        numerator, denominator : term, or mapping of term to float
            One coefficient, or a weighted sum of them, named as in `estimate_contrast`.
        confidence_level : float, optional
            Default: that of the fit.

        Returns
        -------
        Estimate
            With `estimate`, `std_error`, `p_value` and `interval`.

        Examples
        --------
        >>> import berkson
        >>> round(berkson.fit("loans.csv", "default").estimate_ratio("age", {"income": -1}).estimate, 1)
        0.9
        """
        from berkson.model.post_estimation.hypotheses import estimate_ratio

        return estimate_ratio(self, self._get_summary(), numerator, denominator, self._resolve_level(confidence_level))

    def predict_interval(
        self, source: Any, *, confidence_level: float | None = None, **read_options: Unpack[ReadKeywords]
    ) -> Floats:
        """Predict probabilities with their confidence intervals, which are Wald intervals on the logit scale.

        Parameters
        ----------
        source : path, data frame or dict of columns
            The rows to score.
        confidence_level : float, optional
            Default: that of the fit.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, 3) or (n_rows, n_classes, 3)
            The probability of the event (or of each class), its lower bound and its upper bound. NaN in a row that
            cannot be scored.

        Examples
        --------
        >>> import berkson
        >>> berkson.fit("loans.csv", "default").predict_interval("new.csv").shape
        (3, 3)
        """
        from berkson.model.post_estimation.intervals import predict_table_intervals

        summary, level = self._get_summary(), self._resolve_level(confidence_level)
        summary.get_theta_covariance()
        tables, class_count = self._read_tables(source, ReadOptions(**read_options)), len(summary.effect_classes)
        parts = [predict_table_intervals(self, summary, table, level) for table in tables]
        intervals = parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, class_count, 3)), *parts])
        return intervals[:, 0] if class_count == 1 else intervals

    def estimate_effects(
        self,
        source: Any,
        variables: Names | None = None,
        *,
        contrast: Literal["difference", "ratio", "odds-ratio"] = "difference",
        at: Mapping[str, Any] | None = None,
        by: Names | None = None,
        confidence_level: float | None = None,
        **read_options: Unpack[ReadKeywords],
    ) -> "ResultTable":
        """Estimate each variable's effect on the probability, through all of its terms, averaged over rows.

        A level is compared with the reference, and 1 with 0 for a 0/1 variable. For any other number, a difference is
        the derivative and a ratio is that of an increase by 1, as is the difference if the variable passes through
        `cut` or a comparison. Standard errors are by the delta method.

        Parameters
        ----------
        source : path, data frame or dict of columns
            The rows to average over. If they include the model's weight column, the averages are weighted.
        variables : str or sequence of str, optional
            Default: all.
        contrast : {"difference", "ratio", "odds-ratio"}, default "difference"
            Risk differences, or ratios of the average risks or of their odds, with bounds and p-values computed on the
            log scale. An odds ratio is marginal, unless `at` fixes all the other variables.
        at : mapping of variable to a value or a list of values, optional
            Set these variables in every row, to each combination of the values in turn.
        by : str or sequence of str, optional
            Average within each group of these columns, which need not be in the model.
        confidence_level : float, optional
            Default: that of the fit.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        ResultTable
            Its `records()` have `class`, `variable`, `level`, `kind`, the columns of `by` and `at`, `estimate`,
            `std_error`, `p_value`, `lower` and `upper`. A fit without a covariance has only estimates, and a note.

        Examples
        --------
        >>> import berkson
        >>> effects = berkson.fit("loans.csv", "default").estimate_effects("loans.csv", "income", by="region")
        >>> [record["region"] for record in effects.records()]
        ['north', 'south', 'west']
        """
        _check_choice("contrast", contrast, "difference", "ratio", "odds-ratio")
        return self._average_rows(source, read_options, confidence_level, variables, contrast, at, by)

    def estimate_probabilities(
        self,
        source: Any,
        *,
        at: Mapping[str, Any] | None = None,
        by: Names | None = None,
        confidence_level: float | None = None,
        **read_options: Unpack[ReadKeywords],
    ) -> "ResultTable":
        """Estimate the average predicted probability. Over a range of values in `at`, that is an effect curve.

        Parameters
        ----------
        source, at, by, confidence_level, **read_options
            As in `estimate_effects`.

        Returns
        -------
        ResultTable
            Its `records()` have `class`, the columns of `by` and `at`, `estimate`, `std_error`, `lower` and `upper`.
            The bounds are those of a Wald interval on the logit scale.

        Examples
        --------
        >>> import berkson
        >>> curve = berkson.fit("loans.csv", "default").estimate_probabilities("loans.csv", at={"income": [20, 80]})
        >>> [record["income"] for record in curve.records()]
        [20.0, 80.0]
        """
        return self._average_rows(source, read_options, confidence_level, None, "probability", at, by)

    def compute_diagnostics(self, source: Any, **read_options: Unpack[ReadKeywords]) -> "Diagnostics":
        """Compute each training row's leverage, Cook's distance and residuals, and each term's VIF.

        Parameters
        ----------
        source : path, data frame or dict of columns
            The rows that the model was fitted to, in any order.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        Diagnostics
            With `leverage`, `cooks_distance`, `pearson_residual`, `deviance_residual` and `vif`.

        Examples
        --------
        >>> import berkson
        >>> list(berkson.fit("loans.csv", "default").compute_diagnostics("loans.csv").vif)
        ['income', 'age', 'region', 'grade']
        """
        return self._diagnose_tables(self._read_training_tables(source, ReadOptions(**read_options)))

    def _diagnose_tables(self, tables: Iterable[Table]) -> "Diagnostics":
        from berkson.inference.influence import compute_influence
        from berkson.model.post_estimation.hypotheses import get_term_spans
        from berkson.model.post_estimation.rows import rebuild_likelihood

        if (summary := self._get_summary()).std_error is None:
            try:
                summary.get_theta_covariance()
            except ValueError as error:
                raise ValueError(f"diagnostics need the covariance of the coefficients, and {error}") from None
        likelihood, is_used = rebuild_likelihood(self, summary, tables, self._design_columns)
        with likelihood.dataset:
            diagnostics = compute_influence(likelihood, get_term_spans(self.encoder))
        if is_used.all():
            return diagnostics
        for name, values in vars(diagnostics).items():
            if isinstance(values, np.ndarray):
                setattr(diagnostics, name, expanded := np.full((len(is_used), *values.shape[1:]), np.nan))
                expanded[is_used] = values
        return diagnostics

    def _average_rows(self, source: Any, read_options: Any, level: float | None, *arguments: Any) -> "ResultTable":
        from berkson.model.post_estimation.effects import EffectQuery

        query, level = EffectQuery(self, self._get_summary(), *arguments), self._resolve_level(level)
        tables = self._read_tables(source, ReadOptions(**read_options), query.by, [self.encoder.weights])
        return query.estimate_effects(tables, level)

    def _read_tables(
        self, source: Any, options: ReadOptions, keep: Sequence[str] = (), optional: Sequence[str | None] = ()
    ) -> Iterator[Table]:
        from berkson.model.post_estimation.rows import read_tables

        return read_tables(self.encoder, source, options, keep, list(filter(None, optional)))

    def _read_training_tables(self, source: Any, options: ReadOptions, keep: Sequence[str] = ()) -> Iterator[Table]:
        optional = [self.encoder.weights, *self._design_columns]
        return self._read_tables(source, options, [*keep, self.encoder.target.name], optional)

    def _read_training_rows(self, source: Any, options: ReadOptions) -> "tuple[FittedLikelihood, Mask]":
        from berkson.model.post_estimation.rows import rebuild_likelihood

        tables = self._read_training_tables(source, options)
        return rebuild_likelihood(self, self._get_summary(), tables, self._design_columns)

    def _get_summary(self) -> Summary:
        if self._summary is None:
            raise ValueError("this model was saved without its statistics")
        return self._summary

    def _resolve_level(self, confidence_level: float | None) -> float:
        if confidence_level is None:
            return self._summary.confidence_level if self._summary else 0.95
        check_option("confidence_level", confidence_level)
        return float(confidence_level)

    def _check_unbounded(self) -> None:
        if self.details.get("bounds"):
            raise ValueError(
                f"under {format_option('bounds')} a likelihood ratio has no chi-squared distribution; "
                "use the Wald test of each term"
            )

    @property
    def _is_firth(self) -> bool:
        return self.details.get("method") == "firth"

    @property
    def _design_columns(self) -> list[str]:
        return [name] if self._summary and (name := self._summary.cluster_column) else []


def _check_choice(option: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{format_option(option)} must be one of {', '.join(choices)}, not {value!r}")
