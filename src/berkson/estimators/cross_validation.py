"""`LogisticRegressionCV`. Pickles refer to this module by name."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.data.partition import Partition, select_classes
from berkson.data.splitting import RowSample, Split, make_stratified_folds
from berkson.data.store import check_not_dask
from berkson.estimators.exact import LogisticRegression
from berkson.estimators.fit_warnings import emit_fit_warnings
from berkson.estimators.keywords import (
    KeywordClassifier,
    is_unset,
    translate_cs,
    translate_l1_ratios,
    translate_options,
)
from berkson.estimators.labels import compute_balanced_weights, compute_class_weights, encode_groups
from berkson.estimators.protocol import check_unknown_options
from berkson.estimators.training_data import make_partition
from berkson.estimators.validation import validate_alphas, validate_boolean, validate_integer, validate_penalty
from berkson.solvers.absent_classes import insert_absent_classes
from berkson.solvers.cross_validation import CrossValidationResult, cross_validate, select_penalty
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty

_DEFAULT_ALPHA_COUNT = 30
_DEFAULT_FOLD_COUNT = 5


class LogisticRegressionCV(KeywordClassifier):
    """Logistic regression whose penalty is selected by its held-out score, and then fitted on all the rows.

    Scaling and class weights are computed inside each fold.

    Parameters
    ----------
    alphas : int or array-like of shape (n_alphas,), default=30
        The size of a logarithmic grid, as in `logistic_path`, or the values to try. With 500 or more coefficients,
        one `l1_ratio` and the default `scoring`, a generated grid ends early if the folds overfit: where one's loss
        exceeds twice its minimum, or 1.2 times its value at the strongest penalty.
    Cs : int or array-like of shape (n_alphas,), optional
        An alternative to `alphas`: the values of ``1 / alpha``, or the size of a logarithmic grid from 1e-4 to 1e4.
    l1_ratios : array-like of shape (n_l1_ratios,), default=(0.0,)
        The values of `l1_ratio` to try.
    cv : int, scikit-learn splitter or iterable of (train, test) indices, default=5
        An integer is a number of stratified folds, shuffled with a fixed seed. None means 5.
    scoring : str or callable, optional
        A scikit-learn scorer or its name, for the folds and for `score`. By default the folds are compared by
        log loss, and `score` is the accuracy.
    refit : bool, default=True
        If False, the coefficients and the penalty are the means of each fold's best.
    rule : {"best", "1se"}, default="best"
        Select the highest mean score, or the strongest penalty within one standard error of it.
    penalty_factor : array-like of shape (n_features,), optional
        A multiplier of the penalty for each column; 0 leaves it unpenalized.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    standardize : bool, default=False
        Penalize the coefficients that columns of unit variance would have. Results stay in the units of X.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies `sample_weight`.
    n_threads : int, optional
        The maximum number of threads; by default, every CPU that the process may use.
    use_legacy_attributes : bool, default=False
        Give `scores_`, `coefs_paths_`, `n_iter_` and `C_` the layouts of scikit-learn before 1.10.
    lower_bounds, upper_bounds : float or array-like of shape (n_features,), optional
        As in `LogisticRegression`.
    tol, max_iter, penalty, solver, multi_class, n_jobs, dual, intercept_scaling, random_state, verbose
        As in `LogisticRegression`.

    Attributes
    ----------
    alpha_, C_, l1_ratio_ : float
        The selected penalty.
    alphas_ : ndarray of shape (n_l1_ratios, n_alphas)
        The grids: in the order given, or else descending.
    Cs_ : ndarray of shape (n_alphas,)
        The reciprocals of the grid at `l1_ratio_`.
    l1_ratios_ : ndarray of shape (n_l1_ratios,)
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
        The held-out scores; by default the negated mean log loss. Higher is better.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas, n_outputs, n_features + fit_intercept)
        Each fold's coefficients, with the intercept last. There is one output for two classes, and else one for each.
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
    coefs_ : ndarray of shape (n_alphas, n_outputs, n_features)
        The path at `l1_ratio_`, on all the rows.
    classes_, coef_, intercept_, n_features_in_, feature_names_in_, has_offset_
        As in `LogisticRegression`.

    Examples
    --------
    >>> from berkson import LogisticRegressionCV
    >>> X, y = [[value] for value in range(20)], [0] * 10 + [1] * 10
    >>> model = LogisticRegressionCV(alphas=[1, 10, 100]).fit(X, y)
    >>> model.alpha_, model.scores_.shape
    (1.0, (5, 1, 3))
    """

    alpha_: float
    l1_ratio_: float
    alphas_: Floats
    l1_ratios_: Floats
    scores_: Any
    coefs_paths_: Any
    coefs_: Floats

    def __init__(
        self,
        *,
        alphas: Any = _DEFAULT_ALPHA_COUNT,
        Cs: Any = None,
        l1_ratios: Any = (0.0,),
        cv: Any = _DEFAULT_FOLD_COUNT,
        scoring: Any = None,
        refit: bool = True,
        rule: str = "best",
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        n_threads: int | None = None,
        penalty: str | None = "auto",
        solver: str = "auto",
        multi_class: str = "auto",
        n_jobs: int | None = None,
        dual: bool = False,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        verbose: int = 0,
        use_legacy_attributes: bool = False,
        **unknown_options: Any,
    ) -> None:
        check_unknown_options(unknown_options)
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.rule = rule
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.class_weight = class_weight
        self.tol = tol
        self.n_threads = n_threads
        self.Cs = Cs
        self.scoring = scoring
        self.refit = refit
        self.max_iter = max_iter
        self.use_legacy_attributes = use_legacy_attributes
        self.penalty = penalty
        self.solver = solver
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.verbose = verbose

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "scores_" in state and "refit" not in state:  # 0.1.0 stored losses, as (n_l1_ratios, n_folds, n_alphas)
            self.scores_, self.l1_ratios_ = -self.scores_.transpose(1, 0, 2), np.ravel(self.l1_ratios).astype(float)

    @property
    def C_(self) -> Any:
        C = 1 / self.alpha_ if self.alpha_ else np.inf
        return np.full(len(self.intercept_), C) if isinstance(self.scores_, dict) else C

    @property
    def Cs_(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(1 / self.alphas_[self._find_l1_ratio_index()])

    def _find_l1_ratio_index(self) -> int:
        return int(np.abs(self.l1_ratios_ - self.l1_ratio_).argmin())

    def _get_plotted_path(self) -> tuple[Floats, Floats, Floats | None]:
        """Return the descending alphas at `l1_ratio_`, their coefficients, and the folds' log losses if computed."""
        index = self._find_l1_ratio_index()
        order = np.argsort(-self.alphas_[index])
        has_losses = self._uses_log_loss and not isinstance(self.scores_, dict)
        return self.alphas_[index, order], self.coefs_[order], -self.scores_[:, index, order] if has_losses else None

    @property
    def _uses_log_loss(self) -> bool:
        return is_unset(self.scoring) or self.scoring == "neg_log_loss"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None) -> Self:
        """Select the penalty and fit it.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `LogisticRegression.fit`, with X in memory.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter. If `cv` is a number, the rows of each group share a fold.

        Returns
        -------
        self
        """
        if self.rule not in ("best", "1se"):
            raise ValueError(f"rule must be 'best' or '1se', not {self.rule!r}")
        check_not_dask(X, "Cross-validation")
        partition, classes = make_partition(X, y, sample_weight, offset, keep_absent_classes=True)
        n_columns, l1_ratios = partition.X.shape[1], translate_l1_ratios(self.l1_ratios, self.penalty)
        totals = np.bincount(partition.labels, partition.weights, len(classes)).astype(float)
        class_weights = compute_class_weights(
            {} if self.class_weight is None else self.class_weight, classes, totals, True
        )
        is_present = totals * class_weights > 0
        if is_present.sum() < 2:
            raise ValueError("y has only one class among the rows whose weight is not zero: no penalty can be selected")
        present_rows = partition if is_present.all() else select_classes(partition, is_present)
        splits, should_refit = self._make_splits(X, y, groups, present_rows), validate_boolean("refit", self.refit)

        def compute_losses(fold_paths: Floats) -> Floats:
            from berkson.estimators.scoring import score_fold_paths

            model = LogisticRegression(n_threads=self._get_thread_limit())
            model._record_inputs(X, n_columns, classes[is_present], offset)
            rows = present_rows
            if self.class_weight is not None:
                rows = rows.scale_weights(class_weights[is_present][rows.labels])
            return -score_fold_paths(self.scoring, model, X, rows, splits, fold_paths).transpose(1, 0, 2)

        def compute_fold_weights(fold_totals: Floats) -> Floats:
            is_balanced = isinstance(self.class_weight, str)
            return compute_balanced_weights(fold_totals) if is_balanced else class_weights[is_present]

        penalties = [validate_penalty(n_columns, 0.0, r, self.penalty_factor, self.standardize) for r in l1_ratios]
        search = cross_validate(
            present_rows,
            self._make_loss(int(is_present.sum())),
            [self._adapt_penalty(penalty, len(classes), n_columns) for penalty in penalties],
            self._make_options(),
            splits,
            alphas=self._validate_alphas(),
            rule=self.rule,
            compute_class_weights=None if self.class_weight is None else compute_fold_weights,
            keep_paths=True,
            compute_losses=None if self._uses_log_loss else compute_losses,
            n_threads=self._get_thread_limit(),
        )
        self._record_inputs(X, n_columns, classes, offset)
        self.l1_ratios_ = np.array(l1_ratios, float)
        self._store_search(search)
        if not should_refit:
            self._average_folds(search)
        if not is_present.all():
            self._insert_absent_classes(is_present)
        if not self.fit_intercept:
            self.coefs_paths_ = self.coefs_paths_[..., :-1]
        if self.use_legacy_attributes is True:
            self._convert_to_legacy_layout()
        emit_fit_warnings(search.result, self.max_iter)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Compute `scoring`, or by default the accuracy. The parameters are those of `fit`.

        Returns
        -------
        float
        """
        if is_unset(self.scoring):
            return super().score(X, y, sample_weight, offset)
        from berkson.estimators.scoring import score_model

        return score_model(self.scoring, self, X, y, sample_weight, offset)

    def _store_search(self, search: CrossValidationResult) -> None:
        result = search.result
        self.alphas_, self.coefs_, self.coefs_paths_ = search.alphas, search.coefs, search.fold_paths
        self.scores_, self.n_iter_ = -search.fold_losses.transpose(1, 0, 2), search.fold_iterations.transpose(1, 0, 2)
        self.alpha_, self.l1_ratio_ = result.penalty.alpha, float(self.l1_ratios_[search.penalty_index])
        self.coef_, self.intercept_ = result.coef, result.intercept

    def _average_folds(self, search: CrossValidationResult) -> None:
        folds = np.flatnonzero(~np.isnan(self.scores_).any(axis=(1, 2)))
        selections = [select_penalty(search.fold_losses[:, [fold]], search.alphas, "best") for fold in folds]
        ratio_indices, alpha_indices = np.transpose(selections)
        parameters = self.coefs_paths_[folds, ratio_indices, alpha_indices].mean(axis=0)
        self.coef_, self.intercept_ = parameters[:, :-1].copy(), parameters[:, -1].copy()
        alphas = self.alphas_[ratio_indices, alpha_indices]
        is_harmonic = not is_unset(self.Cs) and alphas.all()  # scikit-learn averages the parameter that it was given
        self.alpha_ = float(1 / np.mean(1 / alphas) if is_harmonic else alphas.mean())
        self.l1_ratio_ = float(self.l1_ratios_[ratio_indices].mean())

    def _insert_absent_classes(self, is_present: NDArray[np.bool_]) -> None:
        super()._insert_absent_classes(is_present)
        self.coefs_ = np.array([insert_absent_classes(coef, coef[:, 0], is_present)[0] for coef in self.coefs_])
        fits = self.coefs_paths_.reshape(-1, *self.coefs_paths_.shape[3:])
        paths = [np.column_stack(insert_absent_classes(fit[:, :-1], fit[:, -1], is_present)) for fit in fits]
        self.coefs_paths_ = np.reshape(paths, (*self.scores_.shape, *paths[0].shape))

    def _convert_to_legacy_layout(self) -> None:
        """Key the results by class, with the axes (folds, alphas, l1_ratios), the last only if it was requested."""
        is_ratio_implied = is_unset(self.l1_ratios) or self.penalty in ("l1", "l2")
        ratios = 0 if is_ratio_implied else slice(None)
        scores = self.scores_.swapaxes(1, 2)[:, :, ratios]
        self.n_iter_ = self.n_iter_.swapaxes(1, 2)[None, :, :, ratios]
        paths = np.moveaxis(self.coefs_paths_.swapaxes(1, 2)[:, :, ratios], -2, 0)
        labels = self.classes_[-len(paths) :].tolist()
        self.scores_, self.coefs_paths_ = dict.fromkeys(labels, scores), dict(zip(labels, paths, strict=True))

    def _validate_alphas(self) -> int | Floats:
        if is_unset(self.Cs):
            alphas = validate_alphas(self.alphas, should_sort=False)
            is_ported_count = self.solver != "auto" and isinstance(alphas, int) and alphas != _DEFAULT_ALPHA_COUNT
            return translate_cs(alphas) if is_ported_count else alphas
        if not np.array_equal(self.alphas, _DEFAULT_ALPHA_COUNT):
            raise ValueError("Give alphas or Cs, not both: Cs is 1 / alphas")
        return translate_cs(self.Cs)

    def _make_penalty(self, n_columns: int) -> Penalty:
        return validate_penalty(n_columns, self.alpha_, self.l1_ratio_, self.penalty_factor, self.standardize)

    def _make_options(self) -> SolverOptions:
        has_l1 = self.penalty == "l1" or (not is_unset(self.l1_ratios) and bool(np.any(self.l1_ratios)))
        return translate_options(self.fit_intercept, self.tol, self.max_iter, self.solver, has_l1)

    def _make_splits(self, X: Any, y: Any, groups: Any, partition: Partition) -> list[Split]:
        cv: Any = _DEFAULT_FOLD_COUNT if self.cv is None else self.cv
        n_rows = len(partition.labels)
        if isinstance(cv, Integral):
            codes = None if groups is None else encode_groups(groups, n_rows)[1]
            return make_stratified_folds(partition.labels, partition.weights, validate_integer("cv", cv, 2), codes)
        if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
            raise ValueError(f"cv must be a number of folds, a splitter or a list of (train, test), not {cv!r}")
        if hasattr(cv, "split"):
            cv = cv.split(X, y) if groups is None else cv.split(X, y, groups)
        indices = np.arange(n_rows)
        splits = [Split(RowSample(indices[train]), RowSample(indices[test])) for train, test in cv]
        if not splits:
            raise ValueError("cv gave no folds")
        return splits
