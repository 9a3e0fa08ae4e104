"""Saving and exporting a fitted estimator, as a model whose terms are its columns."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from berkson.estimators.protocol import Estimator

if TYPE_CHECKING:
    from berkson.encoding.scorer import Scorer


class ExportableEstimator(Estimator):
    def export(self, to: str, *, table: str | None = None, keep: Sequence[str] = (), dialect: str | None = None) -> Any:
        """Generate code that scores rows as this estimator does, without berkson.

        The columns have the names in `feature_names_in_`, or else x1, x2, and so on. An offset is the column `offset`.
        The ONNX graph of an estimator without feature names has one input, `X`, of shape (n_rows, n_columns).

        Parameters
        ----------
        to, table, keep, dialect
            As in `Model.export`.

        Returns
        -------
        str, or bytes for ONNX

        Examples
        --------
        >>> from berkson import LogisticRegression
        >>> '"x2"' in LogisticRegression().fit([[1, 4], [2, 1], [3, 5]], [0, 1, 1]).export("sql")
        True
        """
        from berkson.export import export_model

        return export_model(_make_scorer(self), to, table, keep, dialect, not hasattr(self, "feature_names_in_"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON model file, which `berkson.load` opens as a `Model` with the same predictions.

        Parameters
        ----------
        path : str or path-like

        Examples
        --------
        >>> import berkson
        >>> berkson.LogisticRegression().fit([[1, 4], [2, 1], [3, 5]], [0, 1, 1]).save("model.json")
        >>> berkson.load("model.json").predict([[3, 2]])
        array([1])
        """
        from berkson.export.model_file import serialize_model
        from berkson.io.atomic_write import replace_file

        replace_file(path, serialize_model(_make_scorer(self), {}, None))


def _make_scorer(estimator: Any) -> "Scorer":
    import numpy as np

    from berkson.encoding.encoder import Encoder
    from berkson.encoding.expressions import CategoricalInput
    from berkson.encoding.scorer import Scorer
    from berkson.encoding.terms import NumericFeature

    coef, intercept = estimator._get_parameters()
    classes, has_offset = np.asarray(estimator.classes_).tolist(), getattr(estimator, "has_offset_", False)
    names = list(getattr(estimator, "feature_names_in_", (f"x{index + 1}" for index in range(coef.shape[1]))))
    if not all(isinstance(label, str | int | float) for label in classes):
        raise ValueError(f"a saved or exported model needs classes that are text or numbers, not {classes[0]!r}")
    if not np.isfinite(intercept).all():
        raise ValueError("a class had no weight in training, so its intercept is infinite and cannot be written")
    if has_offset and len(coef) > 1:
        raise ValueError("a model with an offset for each of three or more classes cannot be saved or exported")
    if len({*names, *["offset"] * has_offset}) < len(names) + has_offset:
        raise ValueError("a saved or exported model needs distinct column names, none of them that of its 'offset'")
    target_name = "y"
    while target_name in names:
        target_name += "_"
    encoder = Encoder(
        CategoricalInput(target_name, classes), [*map(NumericFeature, names)], "offset" if has_offset else None
    )
    loss = estimator._make_loss(len(classes))
    encoder = replace(encoder, is_ordered=loss.extra_parameter_count > 0)
    if loss.is_stratified:
        if "stratum" in names:
            raise ValueError(
                "a saved or exported conditional model reads the column 'stratum', so no feature may have that name"
            )
        encoder = replace(encoder, has_intercept=False, strata="stratum")
    return Scorer(encoder, coef, intercept, 0.5)
