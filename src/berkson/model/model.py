"""`Model`: a fitted encoder with its coefficients and summary."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats, as_matrix
from berkson.data.prediction import PROBABILITIES, predict_rows
from berkson.data.store import is_dask
from berkson.encoding.terms import NumericFeature
from berkson.errors import format_option
from berkson.export import export_model
from berkson.export.model_file import deserialize_model, read_model_file, serialize_model
from berkson.inference.serialization import deserialize_summary, serialize_summary
from berkson.inference.summary import Summary
from berkson.io.atomic_write import replace_file
from berkson.io.options import ReadOptions
from berkson.io.values import Value
from berkson.model.one_row import RecordScorer
from berkson.model.options import ReadKeywords, check_option
from berkson.model.post_estimation.methods import PostEstimationMethods
from berkson.model.scoring import UnscoredRows, predict_chunks, predict_class_indices, read_chunks

SCHEMA_VERSION = 1  # of `Model.record` and the command line's JSON


@dataclass(eq=False, repr=False)
class Model(PostEstimationMethods):
    """A fitted model that scores raw rows, as `fit` and `load` return it. It keeps no training rows.

    Columns are matched by name, and extra ones are ignored.

    Attributes
    ----------
    target : str
        The name of the predicted column.
    classes : list
        The classes, in the order of `predict_proba`'s columns. Of two, the second is the event.
    terms : list of str
        The name of each column of `coef`.
    coef : ndarray of shape (1, n_terms) or (n_classes, n_terms)
        The coefficients, in the columns' original units. A binary model has one row.
    intercept : ndarray of shape (1,) or (n_classes,)
        The intercept of each row of `coef`.
    cutpoints : ndarray of shape (n_classes - 1,), or None
        Of an ordinal model: ``P(y <= classes[k]) = sigmoid(cutpoints[k] - x . coef)``. Its `coef` has one row, and its
        `intercept` is the negated cutpoints.
    threshold : float
        The smallest probability that predicts the event.
    notes : list of str
        The decisions that the fit made about the columns and rows.

    Examples
    --------
    >>> import berkson
    >>> model = berkson.fit("loans.csv", "default")
    >>> model.classes, model.coef.shape
    (['no', 'yes'], (1, 5))
    """

    def __repr__(self) -> str:
        return f"<berkson.Model of {self.target!r}, with classes {self.classes} and {len(self.terms):,} terms>"

    @property
    def target(self) -> str:
        return self.encoder.target.name

    @property
    def classes(self) -> list[Value]:
        return list(self.encoder.target.levels)

    @property
    def terms(self) -> list[str]:
        return list(self.encoder.column_names)

    @property
    def cutpoints(self) -> Floats | None:
        return -self.intercept if self.encoder.is_ordered else None

    @property
    def notes(self) -> list[str]:
        return list(self.details.get("notes", []))

    @property
    def statistics(self) -> dict[str, Any] | None:
        """The serialized summary, as a model file holds it."""
        return None if self._summary is None else serialize_summary(self._summary)

    def summary(self) -> Summary:
        """Return the coefficients with their standard errors, p-values and odds ratios.

        Returns
        -------
        Summary
            Prints as a table. A loaded model has the same summary as the model that was saved.

        Examples
        --------
        >>> import berkson
        >>> berkson.fit("loans.csv", "default").summary().terms[:3]
        ['(intercept)', 'income', 'age']
        """
        summary = deepcopy(self._get_summary())
        summary.target = self.target
        summary.notes[:0] = filter(None, [self.details.get("fallback")])
        return summary

    def tables(self) -> list[dict[str, Any]]:
        """Return the tables that `berkson fit` prints, as JSON-compatible values.

        Returns
        -------
        list of dict
            The summary without its notes, which are in `notes`; then the marginal effects, if they were requested.

        Examples
        --------
        >>> import berkson
        >>> len(berkson.fit("loans.csv", "default", marginal_effects=True).tables())
        2
        """
        summary = self.summary()
        return [summary.to_dict() | {"notes": []}, *([summary.effects.to_dict()] if summary.effects else [])]

    def record(self) -> dict[str, Any]:
        """Return the fit as JSON-compatible values.

        Returns
        -------
        dict
            The object that ``berkson fit --json`` prints.

        Examples
        --------
        >>> import berkson
        >>> berkson.fit("loans.csv", "default").record()["method"]
        'newton'
        """
        labels = {"target": self.target, "classes": self.classes, "threshold": self.threshold, "terms": self.terms}
        parameters = {"coef": self.coef.tolist(), "intercept": self.intercept.tolist()}
        if self.encoder.is_ordered:
            parameters["cutpoints"] = (-self.intercept).tolist()
        if self.encoder.strata:
            labels["strata"] = self.encoder.strata
        statistics = self._summary and serialize_summary(self._summary, for_file=False)
        return {"schema_version": SCHEMA_VERSION} | labels | parameters | self.details | {"summary": statistics}

    def predict_proba(self, source: Any, **read_options: Unpack[ReadKeywords]) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        source : path, data frame or dict of columns
            The rows to score. A Dask data frame gives a lazy Dask array.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            NaN in a row that has a missing value or an unseen level.

        Examples
        --------
        >>> import berkson
        >>> berkson.fit("loans.csv", "default").predict_proba("new.csv").shape
        (3, 2)
        """
        empty = np.empty((0, len(self.classes)))
        if is_dask(source):
            _check_independent_rows(self, "the partitions of a Dask frame")
            return _predict_lazily(source, partial(self.predict_proba, **read_options), empty)
        if _is_matrix(source):
            return self._predict_matrix(source)
        chunks = read_chunks(self.encoder, source, ReadOptions(**read_options))
        return np.concatenate([empty, *(values for _, values in predict_chunks(self, chunks, UnscoredRows()))])

    def predict(
        self, source: Any, *, threshold: float | None = None, **read_options: Unpack[ReadKeywords]
    ) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        source : path, data frame or dict of columns
            The rows to score. A Dask data frame gives a lazy Dask array.
        threshold : float, optional
            Overrides the model's threshold. Binary models only.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            If a row cannot be scored, its class is None and the dtype is object.

        Examples
        --------
        >>> import berkson
        >>> berkson.fit("loans.csv", "default").predict("new.csv", threshold=0.1).tolist()
        ['yes', 'yes', None]
        """
        resolved_threshold = resolve_threshold(self, threshold)
        if is_dask(source):
            _check_independent_rows(self, "the partitions of a Dask frame")
            predict = partial(self._predict_objects, threshold=threshold, **read_options)
            return _predict_lazily(source, predict, np.empty(0, object))
        indices = predict_class_indices(self.predict_proba(source, **read_options), resolved_threshold)
        labels = np.array([*self.classes, None], object) if (indices < 0).any() else np.array(self.classes)
        return labels.take(indices)

    def _predict_matrix(self, source: Any) -> Floats:
        encoder, X = self.encoder, as_matrix(source)
        if encoder.total_offset or not all(type(term) is NumericFeature for term in encoder.features):
            raise ValueError("this model reads its columns by name: pass a file, a data frame or a dict, not an array")
        if X.shape[1] != len(encoder.features):
            raise ValueError(f"the array has {X.shape[1]:,} columns, and the model has {len(encoder.features):,}")
        return predict_rows(X, self.loss, self.coef, self.intercept, None, PROBABILITIES)

    def _predict_objects(self, source: Any, **options: Any) -> NDArray[Any]:
        return self.predict(source, **options).astype(object)

    def predict_one(self, record: Mapping[str, Any]) -> float | dict[Value, float]:
        """Score one record, with low latency.

        Parameters
        ----------
        record : mapping of column name to raw value

        Returns
        -------
        float or dict
            The probability of the event or, with more than two classes, the probability of each class.

        Raises
        ------
        ValueError
            If the record cannot be scored. The message names the column.

        Examples
        --------
        >>> import berkson
        >>> model = berkson.fit("loans.csv", "default")
        >>> round(model.predict_one({"income": 41.5, "age": 30, "region": "south", "grade": 2}), 2)
        0.46
        """
        return self._record_scorer(record)

    @cached_property
    def _record_scorer(self) -> Callable[[Mapping[str, Any]], float | dict[Value, float]]:
        _check_independent_rows(self, "one record")
        return RecordScorer(self).predict_record

    def evaluate(
        self, source: Any, *, threshold: float | None = None, **read_options: Unpack[ReadKeywords]
    ) -> dict[str, Any]:
        """Compute metrics on labeled rows, skipping those that cannot be scored.

        Parameters
        ----------
        source : path, data frame or dict of columns
            Rows that include the target. If they include the model's weight column, the metrics are weighted.
        threshold : float, optional
            Overrides the model's threshold. Binary models only.
        **read_options
            A file's `encoding`, `decimal`, `header`, `sheet` and `na_values`, as in `fit`.

        Returns
        -------
        dict
            The object that ``berkson evaluate --json`` prints: `log_loss`, `accuracy`, `auc`, `brier`, `confusion`
            (actual by predicted), `auc_interval` (DeLong), `rows`, `rows_skipped` and `notes`; for two classes, also
            `ks`, `calibration_slope` and `calibration_intercept`.

        Examples
        --------
        >>> import berkson
        >>> round(berkson.fit("loans.csv", "default").evaluate("loans.csv")["auc"], 2)
        0.76
        """
        threshold = resolve_threshold(self, threshold)
        if is_dask(source):
            raise ValueError(
                "the AUC ranks every row, so evaluate cannot take a Dask frame; .compute() it, or a sample"
            )
        from berkson.model.evaluation import evaluate_chunks, validate_predictions

        cluster = self._summary.cluster_column if self._summary else None
        chunks = read_chunks(self.encoder, source, ReadOptions(**read_options), labeled=True, optional=[cluster])
        result = evaluate_chunks(self, chunks, threshold, cluster)
        metrics = asdict(result.metrics) | validate_predictions(result, self.encoder, self._resolve_level(None))
        labels = {"target": self.target, "classes": self.classes, "threshold": threshold}
        skipped = {"rows_skipped": result.rows_skipped, "notes": result.notes}
        return {"schema_version": SCHEMA_VERSION} | labels | metrics | skipped

    def export(self, to: str, *, table: str | None = None, keep: Sequence[str] = (), dialect: str | None = None) -> Any:
        """Generate code that scores raw rows as this model does, without berkson.

        Parameters
        ----------
        to : {"sql", "python", "c", "onnx"}
            The language. ONNX needs the `onnx` extra.
        table : str, default "data"
            The table or view that the SQL reads.
        keep : str or sequence of str, optional
            Columns that the SQL copies to its output.
        dialect : {"postgresql", "mysql", "sqlite", "duckdb", "bigquery", "snowflake", "spark", "sqlserver"}, optional
            The SQL engine. The default suits SQLite and DuckDB; the others need the `sql` extra.

        Returns
        -------
        str, or bytes for ONNX

        Examples
        --------
        >>> import berkson
        >>> 'FROM "loans"' in berkson.fit("loans.csv", "default").export("sql", table="loans")
        True
        """
        return export_model(self, to, table, keep, dialect)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `load`.

        Parameters
        ----------
        path : path
            The file is replaced atomically, so a failure leaves its previous contents.

        Examples
        --------
        >>> import berkson
        >>> berkson.fit("loans.csv", "default").save("model.json")
        """
        replace_file(path, serialize_model(self, self.details, self.statistics))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model file, so that it opens in every later release."""
        return parse_model, (serialize_model(self, self.details, self.statistics), "the pickle")


def resolve_threshold(model: Model, threshold: float | None) -> float:
    """Validate and return `threshold`, or the model's threshold if it is None."""
    if threshold is None:
        return model.threshold
    if len(model.classes) > 2:
        raise ValueError(f"{format_option('threshold')} needs two classes, and the model has {len(model.classes)}")
    check_option("threshold", threshold)
    return float(threshold)


def _is_matrix(source: Any) -> bool:
    if isinstance(source, list):
        return bool(source) and isinstance(source[0], list | tuple)
    return hasattr(source, "tocsr") or (isinstance(source, np.ndarray) and source.ndim == 2)


def _check_independent_rows(model: Model, rows: str) -> None:
    if model.encoder.strata:
        raise ValueError(
            f"a conditional model's probabilities depend on a whole stratum, so it cannot score {rows}: "
            "pass predict_proba a file, or a table in memory"
        )


def _predict_lazily(frame: Any, predict: Callable[[Any], NDArray[Any]], meta: NDArray[Any]) -> NDArray[Any]:
    """Return a Dask array with a chunk for each partition of `frame`."""
    predict(frame._meta)  # raises immediately for a missing column
    predictions: NDArray[Any] = frame.map_partitions(predict, meta=meta, enforce_metadata=False)
    return predictions


def load(path: str | os.PathLike[str]) -> Model:
    """Load a saved model. No code in the file is ever run.

    Parameters
    ----------
    path : path
        A file written by `Model.save` or ``berkson fit --save``.

    Returns
    -------
    Model

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or is from a newer version of berkson.

    Examples
    --------
    >>> import berkson
    >>> berkson.fit("loans.csv", "default").save("model.json")
    >>> berkson.load("model.json")
    <berkson.Model of 'default', with classes ['no', 'yes'] and 5 terms>
    """
    return parse_model(read_model_file(path), path)


def parse_model(content: str | bytes, path: str | os.PathLike[str]) -> Model:
    """Return the model that a model file holds. Pickles refer to this function by name."""
    scorer, details, statistics = deserialize_model(content, path)
    model = Model(scorer.encoder, scorer.coef, scorer.intercept, scorer.threshold, details)
    if statistics is not None:
        aliased = details.get("aliased", [])
        model._summary = deserialize_summary(
            statistics, model.terms, model.classes, model.coef, model.intercept, aliased
        )
    return model
