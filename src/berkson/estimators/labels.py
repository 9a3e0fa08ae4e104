"""Encoding labels of any type as class indices, and computing class weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.estimators.protocol import warn_column_vector
from berkson.kernels import extension

Codes = NDArray[np.int32]

_MIN_FACTORIZED_ROWS = 5000  # for fewer, calling a data frame library takes longer than reading the labels


def validate_labels(y: Any, n_rows: int) -> NDArray[Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    labels = y if type(y) is np.ndarray else convert_to_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn_column_vector()
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {labels.shape} instead")
    if len(labels) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(labels)}")
    return labels


def convert_to_array(y: Any) -> NDArray[Any]:
    """`np.asarray` would drop a mask, and turn a NaN in a list of strings into a class called "nan"."""
    labels = np.asarray(y)
    if hasattr(y, "filled") and np.any(y.mask):
        return np.where(y.mask, np.array(None), labels)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and len(set(map(type, y))) > 1:
        return np.array(y, dtype=object)
    return labels


def encode_labels(
    y: Any, n_rows: int, weights: Floats | None, classes: Any = None, keep_absent_classes: bool = False
) -> tuple[NDArray[Any], Codes]:
    """Return the classes, and each row's index into them. By default a class with no weight is excluded."""
    factorized = None if type(y) is np.ndarray else _factorize_strings(y, n_rows)
    unique_labels, codes = factorized or find_unique_labels(validate_labels(y, n_rows))
    if unique_labels.dtype.kind in "fOMm":
        check_class_labels(unique_labels, codes, classes is not None)
    has_positive_weight = None if weights is None else np.bincount(codes, weights) > 0
    if classes is None:
        classes = (
            unique_labels
            if keep_absent_classes or has_positive_weight is None or has_positive_weight.all()
            else unique_labels[has_positive_weight]
        )
    if len(classes) < 2:
        qualifier = "" if len(unique_labels) < 2 else " among the rows whose weight is not zero"
        raise ValueError(f"y has only one class{qualifier}, {classes.tolist()[0]!r}: a fit needs at least two classes")
    classes = np.asarray(classes)
    if classes is not unique_labels and classes.tolist() != unique_labels.tolist():
        index_by_label = {label: code for code, label in enumerate(classes.tolist())}
        for code, label in enumerate(unique_labels.tolist()):
            if label not in index_by_label and (has_positive_weight is None or has_positive_weight[code]):
                raise ValueError(f"y holds the label {label!r}, which is not among the classes {classes.tolist()}")
        codes = np.array([index_by_label.get(label, 0) for label in unique_labels.tolist()], np.int32).take(codes)
    return classes, codes


def _factorize_strings(y: Any, n_rows: int) -> tuple[NDArray[Any], Codes] | None:
    """Let pandas or polars encode a string column: creating a Python string for each row is slower than a fit."""
    if getattr(y, "shape", None) != (n_rows,) or n_rows < _MIN_FACTORIZED_ROWS:
        return None
    if hasattr(y, "factorize") and y.dtype.kind == "O":
        codes, values = y.factorize()
    elif hasattr(y, "replace_strict") and str(y.dtype).startswith(("String", "Categorical", "Enum")):
        if y.null_count():
            return None
        values = y.unique()
        codes = y.replace_strict(values, range(len(values))).to_numpy()
    else:
        return None
    if codes.min() < 0:  # the general path names the row whose label is missing
        return None
    unique_labels, sorted_codes = find_unique_labels(np.asarray(values))
    return unique_labels, sorted_codes.take(codes)


def _make_contiguous(labels: NDArray[Any]) -> NDArray[Any]:
    if (flags := labels.flags).c_contiguous and flags.aligned and labels.dtype.isnative:
        return labels
    return labels.astype(labels.dtype.newbyteorder("="))


def find_unique_labels(labels: NDArray[Any], name: str = "y") -> tuple[NDArray[Any], Codes]:
    """Return the sorted unique values, and each label's index into them."""
    kind = labels.dtype.kind
    if kind in "biuf" and (binary_encoding := extension.encode_binary_labels(_make_contiguous(labels))):
        return binary_encoding
    if kind == "O":
        values = labels.tolist()
        try:
            unique_labels = np.array(sorted(set(values)), dtype=object)
        except TypeError:
            check_no_missing_labels(labels, np.arange(len(labels)), name)
            raise ValueError(f"{name} cannot be sorted: it mixes types, such as strings and numbers") from None
        index_by_label = {label: code for code, label in enumerate(unique_labels)}
        return unique_labels, np.fromiter(map(index_by_label.__getitem__, values), np.int32, len(values))
    if len(labels) == 1:  # as in online learning
        return labels.copy(), np.zeros(1, np.int32)
    # A sample nearly always contains every label, and a binary search is much faster than sorting all the rows.
    unique_labels = np.unique(labels[:: max(len(labels) // 500, 1)])
    codes = unique_labels.searchsorted(labels)
    is_unseen = unique_labels.take(codes, mode="clip") != labels
    if is_unseen.any():
        unique_labels = np.unique(np.concatenate((unique_labels, labels[is_unseen])))
        codes = unique_labels.searchsorted(labels)
    return unique_labels, codes.astype(np.int32)


def encode_groups(groups: Any, n_rows: int) -> tuple[NDArray[Any], Codes]:
    """Return the sorted unique groups, and each row's index into them."""
    labels = convert_to_array(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups needs one value for each row: its shape is {labels.shape}, not ({n_rows},)")
    # A group's rows are usually contiguous, and then only the first of each run needs a lookup.
    run_starts = (
        np.arange(n_rows) if labels.dtype == object else np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
    )
    group_labels, codes = find_unique_labels(labels[run_starts], "groups")
    codes = codes.repeat(np.diff(run_starts, append=n_rows))
    if group_labels.dtype.kind in "fOMm":
        check_no_missing_labels(group_labels, codes, "groups")
    return group_labels, codes


def factorize_groups(groups: Any, n_rows: int, name: str) -> NDArray[np.intp]:
    """Map each unique label of the argument `name`, such as a cluster, to an integer in `range(n_rows)`."""
    labels = convert_to_array(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"{name} needs one label for each row: its shape is {labels.shape}, not ({n_rows},)")
    if labels.dtype.kind in "iu" and labels.min(initial=0) >= 0 and labels.max(initial=0) < n_rows:
        return labels.astype(np.intp, copy=False)
    if labels.dtype.kind in "OSUT":  # hashing strings is faster than sorting them, and accepts mixed types
        code_by_label: dict[Any, int] = {}
        codes = np.array([code_by_label.setdefault(label, len(code_by_label)) for label in labels.tolist()], np.intp)
        missing = [code for label, code in code_by_label.items() if is_missing(label)]
    else:
        unique_labels, codes = np.unique(labels, return_inverse=True)
        missing = np.flatnonzero(unique_labels != unique_labels).tolist()
    if missing:
        raise ValueError(f"{name} has a missing label at row {np.argmax(codes == missing[0])}")
    return codes


def is_missing(label: Any) -> bool:
    equals_itself = label == label  # False for NaN, and NA for pandas's NA
    return label is None or (equals_itself is not True and equals_itself is not np.True_)


def check_no_missing_labels(unique_labels: NDArray[Any], codes: NDArray[Any], name: str = "y") -> None:
    for code, label in enumerate(unique_labels.tolist()):
        if is_missing(label):
            raise ValueError(f"{name} contains NaN or a missing label at row {np.argmax(codes == code)}")


def check_class_labels(unique_labels: NDArray[Any], codes: Codes, has_declared_classes: bool) -> None:
    check_no_missing_labels(unique_labels, codes)
    for code, label in enumerate(unique_labels.tolist()):
        if isinstance(label, float) and not label.is_integer():
            if abs(label) == np.inf:
                raise ValueError(f"y contains infinity at row {np.argmax(codes == code)}")
            if len(unique_labels) > 2 and not has_declared_classes:
                raise ValueError(f"Unknown label type: y is continuous (it holds {label}), but must hold classes")


def compute_balanced_weights(totals: NDArray[Any]) -> Floats:
    """Return the multipliers that make the totals along the last axis equal, apart from those that are 0."""
    means = totals.sum(axis=-1, keepdims=True) / np.maximum(np.count_nonzero(totals, axis=-1, keepdims=True), 1)
    return np.asarray(means / np.where(totals > 0, totals, 1))


def compute_class_weights(
    class_weight: Any, classes: NDArray[Any], totals: NDArray[Any], allow_zero: bool = False
) -> Floats:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return compute_balanced_weights(totals)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict of weights by class, not {class_weight!r}")
    labels = classes.tolist()
    unknown_labels = [label for label in class_weight if label not in labels]
    if unknown_labels and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown_labels}, but the classes are {labels}")
    class_weights = np.array([class_weight.get(label, 1) for label in labels], float)
    is_valid = (class_weights >= 0 if allow_zero else class_weights > 0) & (class_weights < np.inf)
    if not (is_valid.all() and (class_weights * totals).any()):
        raise ValueError(f"Each class_weight must be finite and above 0 (or exclude that class's rows): {class_weight}")
    return class_weights
