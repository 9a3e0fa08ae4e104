"""Dask inputs whose rows might not match between X and y."""

from contextlib import nullcontext

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from optimum import assert_same_fit, make_problem

from berkson import LogisticRegression

X, y = make_problem(400, 2)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "key": np.arange(400) % 7})


def make_array(chunks):
    parts = [da.from_delayed(dask.delayed(chunk), (np.nan, *chunk.shape[1:]), chunk.dtype) for chunk in chunks]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


@pytest.mark.parametrize("has_client", [False, True])
@pytest.mark.parametrize("method", ["shuffle", "sort_values"])
def test_arrays_from_a_shuffled_frame_give_the_right_fit(method, has_client):
    with Client(processes=False, n_workers=2, dashboard_address=None) if has_client else nullcontext():
        frame = getattr(dd.from_pandas(FRAME, npartitions=4), method)("key")
        model = LogisticRegression().fit(frame[["a", "b"]].values, frame.y.values)
        assert model.score(frame[["a", "b"]].values, frame.y.values) == model.score(X, y)
    assert_same_fit(model, LogisticRegression().fit(X, y))


def test_rejects_chunks_that_are_recomputed_in_another_order():
    permuted = da.from_array(X, (100, 2)).map_blocks(lambda chunk: np.random.default_rng().permutation(chunk))
    with pytest.raises(ValueError, match="another row order"):
        LogisticRegression().fit(permuted, da.from_array(y, 100))


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_rejects_extra_values_beside_an_empty_chunk(name):
    values = {"y": y, "sample_weight": np.ones(400), "offset": np.zeros(400)}
    inputs = {key: make_array([array[: 5 * (key == name)], array]) for key, array in values.items()}
    model = LogisticRegression().fit(X, **values)
    for method in (model.score, model.fit):
        with pytest.raises(ValueError, match=r"inconsistent|shape"):
            method(make_array([X[:0], X]), **inputs)


def test_known_lengths_are_realigned_around_empty_chunks():
    model = LogisticRegression().fit(da.from_array(X, ((150, 0, 250), 2)), da.from_array(y, ((0, 100, 300),)))
    assert_same_fit(model, LogisticRegression().fit(X, y))


def test_a_class_without_weight_keeps_its_column():
    X, y = make_problem(400, 2, 3)
    model = LogisticRegression(class_weight={1: 0}).fit(da.from_array(X, (100, 2)), da.from_array(y, 100))
    expected = LogisticRegression().fit(X[y != 1], y[y != 1]).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), np.insert(expected, 1, 0, axis=1), atol=1e-6)
