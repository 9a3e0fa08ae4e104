"""Dask arrays and frames as X. Each chunk is validated, encoded and scored on the worker that holds it."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from math import isnan
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dask_store import persist_partitions, zip_stores
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, as_matrix
from berkson.data.partition import Partition, PartitionInfo
from berkson.data.prediction import predict_rows
from berkson.data.store import is_dask
from berkson.estimators.labels import (
    Codes,
    check_class_labels,
    compute_class_weights,
    encode_labels,
    find_unique_labels,
    validate_labels,
)
from berkson.estimators.protocol import warn_column_vector
from berkson.estimators.validation import (
    check_not_empty,
    check_total_weight,
    convert_to_matrix,
    validate_non_negative,
    validate_offset,
)
from berkson.kernels import extension

_FINGERPRINT_ROW_COUNT = 32


def _convert_to_arrays(inputs: dict[str, Any]) -> dict[str, Any]:
    arrays, frames = {}, defaultdict[int, dict[str, Any]](dict)
    for name, values in inputs.items():
        if is_dask(values) and hasattr(values, "map_partitions"):
            frames[values.npartitions][name] = values
        else:
            arrays[name] = values if is_dask(values) else da.from_array(np.asarray(values), chunks=-1, name=False)
    for group in frames.values():
        arrays.update(zip(group, _convert_frames(*group.values()), strict=True))
    return {name: _order_disk_shuffles(arrays[name]) for name in inputs}


def _order_disk_shuffles(array: Any) -> Any:
    """Make each disk shuffle write its input partitions in order, so that its output has a reproducible row order.

    Dask gives `frame[columns].values` and `frame.y.values` separate shuffles, whose rows would otherwise not match.
    """
    graph = array.__dask_graph__()
    writes = [key for key in graph if isinstance(key, tuple) and str(key[0]).startswith("shuffle-partition-")]
    if not writes:
        return array
    tasks = dict(graph)
    for name, index in writes:
        if (name, index - 1) in tasks:
            tasks[name, index] = (_run_after, (name, index - 1), tasks[name, index])
    return da.Array(tasks, array.name, array.chunks, meta=array._meta)


def _run_after(_dependency: Any, result: Any) -> Any:
    return result


def _convert_frames(first: Any, *others: Any) -> Iterator[Any]:
    """Convert in one task: separately, two selections from a shuffled frame could each get a different row order."""
    options = {"meta": first._meta, "enforce_metadata": False, "align_dataframes": False}
    partitions = first.map_partitions(_convert_partitions, *others, **options).to_delayed()
    for index, frame in enumerate((first, *others)):
        shape = (np.nan, *frame._meta.shape[1:])
        chunks = [da.from_delayed(partition[index], shape, float) for partition in partitions]
        yield da.concatenate(chunks, allow_unknown_chunksizes=True)


def _convert_partitions(*partitions: Any) -> list[Any]:
    return [
        convert_to_matrix(part) if part.ndim == 2 and part.shape[1] > 1 else np.asarray(part) for part in partitions
    ]


def _merge_column_chunks(array: Any) -> Any:
    """Rechunk so that each chunk holds complete rows."""
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def _compute_row_counts(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if isnan(array.shape[0]) else array


def align_chunks(X: Any, **others: Any) -> tuple[Any, dict[str, Any]]:
    """Return X, and those of `others` that are not None, as Dask arrays with the same row chunks."""
    arrays = _convert_to_arrays({"X": X} | {name: values for name, values in others.items() if values is not None})
    X = arrays.pop("X")
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got {X.ndim}D instead. Reshape your data.")
    X = _merge_column_chunks(X.copy().compute_chunk_sizes() if isnan(X.shape[1]) else X)
    for name, array in arrays.items():
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} needs a value for each row, but its shape is {array.shape}")
    # Chunks of unknown length are assumed to match if their counts do. Each is validated when it is read.
    if not all(isnan(array.shape[0]) and array.numblocks[0] == X.numblocks[0] for array in (X, *arrays.values())):
        X = _compute_row_counts(X) if arrays else X
        for name, array in arrays.items():
            array = _compute_row_counts(array)
            if array.shape[0] != X.shape[0]:
                raise ValueError(
                    f"X and {name} have inconsistent numbers of samples: {X.shape[0]} and {array.shape[0]}"
                )
            arrays[name] = array if array.chunks[0] == X.chunks[0] else array.rechunk({0: X.chunks[0]})
    return X, {name: _merge_column_chunks(array) for name, array in arrays.items()}


class _EncodedChunk(NamedTuple):
    """The other fields of a chunk of X. `codes` are indices into that chunk's own `unique_labels`."""

    unique_labels: NDArray[Any]
    codes: Codes
    weights: Floats | None
    offset: Floats | None
    info: PartitionInfo


def _encode_chunk(names: list[str], scalar_weight: Any, has_declared_classes: bool, item: list[Any]) -> _EncodedChunk:
    X, inputs = as_matrix(item[0]), dict(zip(names, item[1:], strict=True))
    n_rows, weights, offset = X.shape[0], inputs.get("sample_weight", scalar_weight), inputs.get("offset")
    try:
        labels = validate_labels(inputs["y"], n_rows)
        if not n_rows:
            for name, values in inputs.items():
                if len(values):
                    raise ValueError(f"X and {name} have inconsistent numbers of samples: 0 and {len(values)}")
            return _EncodedChunk(
                labels, np.empty(0, np.int32), None, None, PartitionInfo(0, X.shape[1], 0, False, False, False)
            )
        unique_labels, codes = find_unique_labels(labels)
        if unique_labels.dtype.kind in "fOMm":
            check_class_labels(unique_labels, codes, has_declared_classes)
        if weights is not None:
            weights = validate_non_negative("sample_weight", weights, n_rows, "row")
        if offset is not None:
            offset = validate_offset(offset, n_rows, offset.shape[1] if offset.ndim == 2 else 1)
    except ValueError as error:
        raise ValueError(f"{error} (in one Dask chunk, counting from its own first row)") from None
    return _EncodedChunk(unique_labels, codes, weights, offset, Partition(X, codes, weights, offset).get_info())


def _compute_fingerprint(X: Any, encoded: _EncodedChunk) -> int:
    """Hash a sample of a chunk's rows, in single precision so that rounding differences do not count."""
    if not (n_rows := encoded.info.n_rows):
        return 0
    rows = np.arange(0, n_rows, -(-n_rows // _FINGERPRINT_ROW_COUNT))
    sample, *fields = Partition(as_matrix(X), encoded.codes, encoded.weights, encoded.offset).take_rows(rows)
    arrays = [sample.data if isinstance(sample, Csr) else sample, *(values for values in fields if values is not None)]
    with np.errstate(over="ignore"):
        return zlib.crc32(b"".join(values.astype(np.float32).tobytes() for values in arrays), n_rows)


def _summarize_chunk(item: list[Any]) -> tuple[NDArray[Any], NDArray[Any], PartitionInfo, int]:
    X, encoded = item
    totals = np.bincount(encoded.codes, encoded.weights, len(encoded.unique_labels))
    return encoded.unique_labels, totals, encoded.info, _compute_fingerprint(X, encoded)


def _load_partition(index_by_label: dict[Any, int], fingerprints: frozenset[int], item: list[Any]) -> Partition:
    X, encoded = item
    if X.shape[0] != encoded.info.n_rows or _compute_fingerprint(X, encoded) not in fingerprints:
        raise ValueError(
            "A Dask chunk had different rows, or another row order, when it was computed again, so X and y may not "
            "match. Seed any random step, or persist the data before selecting X and y from it."
        )
    # A label that is not a class has weight 0.
    class_indices = [index_by_label.get(label, 0) for label in encoded.unique_labels.tolist()]
    is_identity = class_indices == list(range(len(class_indices)))
    labels = encoded.codes if is_identity else np.array(class_indices, np.int32).take(encoded.codes)
    return Partition(X, labels, encoded.weights, encoded.offset)


def make_dask_dataset(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    classes: Any,
    class_weight: Any,
    keep_absent_classes: bool,
    make_loss: "Callable[[int], extension.Loss]",
) -> tuple[Dataset, NDArray[Any]]:
    if y is None:
        validate_labels(y, 0)  # raises ValueError
    scalar_weight = sample_weight if np.isscalar(sample_weight) else None
    X, others = align_chunks(X, y=y, sample_weight=sample_weight if scalar_weight is None else None, offset=offset)
    if others["y"].shape[1:] == (1,):
        warn_column_vector()
        others["y"] = others["y"][:, 0]
    matrices, *other_stores = persist_partitions(X, *others.values())
    encoded = zip_stores(matrices, *other_stores).transform_partitions(
        partial(_encode_chunk, [*others], scalar_weight, classes is not None)
    )
    store = zip_stores(matrices, encoded)
    summaries = list(store.map_partitions(_summarize_chunk))
    infos = [info for _, _, info, _ in summaries]
    check_not_empty((sum(info.n_rows for info in infos), X.shape[1]))

    # Each chunk's unique labels, weighted by their totals, represent all of its rows.
    unique_labels = np.concatenate([unique_labels for unique_labels, _, info, _ in summaries if info.n_rows])
    totals = np.concatenate([totals for _, totals, _, _ in summaries], dtype=float)
    check_total_weight(totals)
    classes, codes = encode_labels(unique_labels, len(unique_labels), totals, classes, keep_absent_classes)
    loss = make_loss(len(classes))
    if offset is not None and (others["offset"].shape[1:] or (1,)) != (loss.raw_output_count,):
        raise ValueError(
            f"offset has the shape {others['offset'].shape}, but needs {loss.raw_output_count} value(s) for each row"
        )
    class_weights = None
    if class_weight is not None:
        class_weights = compute_class_weights(
            class_weight, classes, np.bincount(codes, totals, len(classes)), keep_absent_classes
        )
    fingerprints = frozenset(fingerprint for *_, fingerprint in summaries)
    load = partial(_load_partition, {label: code for code, label in enumerate(classes.tolist())}, fingerprints)
    return Dataset.from_store(store, loss, infos, load, class_weights), classes


def _predict_chunk(
    loss: "extension.Loss", coef: Floats, intercept: Floats, output: int, X: Any, offset: Any = None
) -> Floats:
    matrix = as_matrix(X)
    if offset is not None:
        offset = validate_offset(offset, matrix.shape[0], len(coef))
    return predict_rows(matrix, loss, coef.copy(), intercept.copy(), offset, output, n_threads=1)  # a copy is aligned


def predict_lazily(X: Any, loss: "extension.Loss", coef: Floats, intercept: Floats, offset: Any, output: int) -> Any:
    """Return the result of `predict_rows` as a Dask array. X and `offset` come from `align_chunks`."""
    width = loss.get_output_width(output)
    offsets = [] if offset is None else [offset, "ik"[: offset.ndim]]
    task = partial(_predict_chunk, loss, coef.copy(), intercept.copy(), output)
    layout = {"new_axes": {"c": width}, "concatenate": True, "align_arrays": False}
    return da.blockwise(task, "ic", X, "ij", *offsets, **layout, meta=np.empty((0, 0)), token="berkson-predict")


def decode_classes_lazily(indices: Any, decode: Callable[[Floats], NDArray[Any]], dtype: np.dtype[Any]) -> Any:
    return indices.map_blocks(decode, drop_axis=[1], meta=np.empty(0, dtype))


def _count_correct(item: list[Any]) -> Floats:
    predicted, y, *weights = item
    if not any(map(len, item)):
        return np.zeros(2)
    is_correct = predicted == validate_labels(y, len(predicted))
    row_weights = validate_non_negative("sample_weight", weights[0] if weights else 1, len(predicted), "row")
    return np.array([row_weights @ is_correct, row_weights.sum()])


def compute_accuracy(predict: Callable[[Any, Any], Any], X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
    X, others = align_chunks(X, y=y, sample_weight=None if np.isscalar(sample_weight) else sample_weight, offset=offset)
    predicted = predict(X, others.pop("offset", None))
    correct, total = zip_stores(*persist_partitions(predicted, *others.values())).sum_partitions(_count_correct)
    check_total_weight(total)
    return float(correct / total)
