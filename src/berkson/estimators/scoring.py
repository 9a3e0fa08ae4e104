"""scikit-learn's scorers, for models with an offset and for the folds of `LogisticRegressionCV`."""

from copy import copy
from inspect import signature
from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.data.splitting import Split
from berkson.estimators.base import LinearClassifier
from berkson.estimators.labels import validate_labels


class OffsetScorer:
    """A scorer that receives `offset` by metadata routing, and passes it to the estimator's predictions.

    scikit-learn's own scorers pass metadata to the metric only, so they cannot score a model that has an offset.

    Parameters
    ----------
    scoring : str or callable
        A scikit-learn scorer, or its name. A routed `sample_weight` is passed on to it.

    Examples
    --------
    >>> import numpy as np
    >>> from berkson import LogisticRegression, OffsetScorer
    >>> X, y, offset = [[1], [2], [3], [4]], [0, 1, 0, 1], np.log([1, 9, 1, 9])
    >>> OffsetScorer("roc_auc")(LogisticRegression().fit(X, y, offset=offset), X, y, offset=offset)
    1.0
    """

    def __init__(self, scoring: Any) -> None:
        self.scoring = scoring

    def __repr__(self) -> str:
        return f"OffsetScorer({self.scoring!r})"

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        from sklearn.metrics import get_scorer

        arguments = {} if sample_weight is None else {"sample_weight": sample_weight}
        predictor = estimator if offset is None else _bind_offset(estimator, offset)
        return float(get_scorer(self.scoring)(predictor, X, y, **arguments))

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_weight", "offset"):
            request.score.add_request(param=name, alias=True)
        return request


def _bind_offset(estimator: Any, offset: Any) -> Any:
    """Return a shallow copy of an estimator or pipeline whose prediction methods take X alone."""
    bound = copy(estimator)
    if hasattr(estimator, "steps"):
        *transformers, (name, last) = estimator.steps
        bound.steps = [*transformers, (name, _bind_offset(last, offset))]
    elif isinstance(estimator, LinearClassifier):
        bound._default_offset = offset
    else:
        raise TypeError(f"OffsetScorer needs a berkson estimator or a pipeline, not {type(estimator).__name__}")
    return bound


def _accepts_weights(scorer: Any) -> bool:
    from sklearn import get_config
    from sklearn.utils.metadata_routing import get_routing_for_object

    is_routed = get_config()["enable_metadata_routing"] and hasattr(scorer, "get_metadata_routing")
    if is_routed and get_routing_for_object(scorer).score.requests.get("sample_weight") is False:
        return False
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    return "sample_weight" in parameters or any(value.kind is value.VAR_KEYWORD for value in parameters.values())


def score_fold_paths(
    scoring: Any, model: LinearClassifier, X: Any, partition: Partition, splits: list[Split], fold_paths: Floats
) -> Floats:
    """Return the scores, of shape (n_folds, n_l1_ratios, n_alphas). `model` gets each fit's coefficients in turn."""
    from sklearn.metrics import get_scorer
    from sklearn.utils import _safe_indexing, indexable

    scorer, (X,) = get_scorer(scoring), indexable(X)
    # A named scorer takes class 1 as the event, and must know the classes that a fold lacks.
    if isinstance(scoring, str):
        model.classes_ = np.arange(len(model.classes_))
        if "labels" in signature(scorer._score_func).parameters:
            scorer._kwargs = {**scorer._kwargs, "labels": model.classes_}
    weights = partition.weights if partition.weights is not None and _accepts_weights(scorer) else None
    offset_scorer = scorer if isinstance(scorer, OffsetScorer) else OffsetScorer(scorer)
    scores = np.empty(fold_paths.shape[:3])
    for fold, (_, (rows, _)) in enumerate(splits):
        if partition.weights is not None:
            rows = rows[partition.weights[rows] > 0]
        test_X, test_y = _safe_indexing(X, rows), model.classes_[partition.labels[rows]]
        metadata = [None if values is None else values[rows] for values in (weights, partition.offset)]
        for index in np.ndindex(scores.shape[1:]):
            parameters = fold_paths[fold, *index]
            model.coef_, model.intercept_ = parameters[:, :-1], parameters[:, -1]
            scores[fold, *index] = offset_scorer(model, test_X, test_y, *metadata)
    return scores


def score_model(scoring: Any, model: LinearClassifier, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
    if isinstance(scoring, str) and hasattr(model, "classes_"):  # as in the folds, class 1 is the event
        labels = validate_labels(y, len(y))
        if np.isin(labels, model.classes_).all():
            y, model = np.searchsorted(model.classes_, labels), copy(model)
            model.classes_ = np.arange(len(model.classes_))
    return (scoring if isinstance(scoring, OffsetScorer) else OffsetScorer(scoring))(model, X, y, sample_weight, offset)
