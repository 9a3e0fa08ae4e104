import os
import signal

import numpy as np
import pytest
import scipy.sparse
from large_tables import FIT_CASES, assert_same_fit, make_edge_case_table
from scipy.special import logsumexp

import berkson
from berkson import LogisticRegression
from berkson.errors import SeparationError

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

CHUNK_SIZES = (700, 0, 1, 2299, 1000)


@pytest.fixture(scope="module")
def client():
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # on a busy machine it moves small chunks
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    with dask.config.set(scheduler="threads" if request.param == "threads" else request.getfixturevalue("client")):
        yield


def make_problem(classes=2, n_rows=4000, n_columns=6):
    """Sorted by class, so that most chunks hold only one."""
    rng = np.random.default_rng(classes)
    X = rng.normal(size=(n_rows, n_columns))
    y = (X[:, :classes] + rng.gumbel(size=(n_rows, classes))).argmax(axis=1)
    order = y.argsort()
    X[:, -1] += 1e4
    offset = rng.normal(size=n_rows if classes == 2 else (n_rows, classes))
    return X[order], y[order], rng.integers(4, size=n_rows).astype(float), offset


def split_chunks(array, chunk_sizes=CHUNK_SIZES):
    return da.from_array(array, chunks=(chunk_sizes, *array.shape[1:]))


def compute_objective(model, X, y, weights=1, offset=0):
    raw_predictions = (
        X @ model.coef_.T + model.intercept_ + np.reshape(offset, (np.size(offset) // len(model.coef_) or 1, -1))
    )
    if len(model.coef_) == 1:
        raw_predictions = np.column_stack([np.zeros(len(X)), raw_predictions])
    loss = (weights * (logsumexp(raw_predictions, axis=1) - raw_predictions[np.arange(len(X)), y])).sum()
    ratio = model.l1_ratio
    return loss + model.alpha * (ratio * np.abs(model.coef_).sum() + (1 - ratio) / 2 * (model.coef_**2).sum())


@pytest.mark.parametrize(
    ("classes", "options"),
    [(2, {"alpha": 0}), (3, {"alpha": 0}), (2, {"alpha": 10}), (3, {"alpha": 60, "l1_ratio": 0.5})],
)
def test_objective_and_standard_errors_match_in_memory_fit(scheduler, classes, options):
    data = make_problem(classes)
    lazy = list(map(split_chunks, data))
    actual, expected = LogisticRegression(**options).fit(*lazy), LogisticRegression(**options).fit(*data)
    assert compute_objective(actual, *data) == pytest.approx(compute_objective(expected, *data), rel=1e-9)
    if not options["alpha"]:
        actual_summary = berkson.summarize(actual, *lazy, weights_are="sampling")
        expected_summary = berkson.summarize(expected, *data, weights_are="sampling")
        np.testing.assert_allclose(actual_summary.std_error, expected_summary.std_error, rtol=1e-7)


def test_chunk_layout_does_not_change_fit(scheduler):
    X, y, weights, _ = make_problem()
    names = np.array(["no", "yes"], object)[y]
    model = LogisticRegression(alpha=0, class_weight="balanced")
    has_weight = weights > 0
    expected = model.fit(X[has_weight], y[has_weight]).coef_
    mask = split_chunks(has_weight)
    for inputs in [
        (split_chunks(X)[mask], split_chunks(names)[mask]),  # of unknown length
        (split_chunks(X)[mask], y[has_weight]),
        (da.from_array(X[has_weight], chunks=(999, 4)), da.from_array(y[has_weight], chunks=1500)),
        (split_chunks(X).map_blocks(scipy.sparse.csr_matrix), split_chunks(y), 1.0 * mask),
    ]:
        np.testing.assert_allclose(model.fit(*inputs).coef_, expected, atol=1e-7)


def test_wide_lasso_and_path_match_in_memory_fit(scheduler):
    X, y, _, _ = make_problem(n_rows=300, n_columns=2000)
    lazy = split_chunks(X, (100, 200)), split_chunks(y, (100, 200))
    actual, expected = (LogisticRegression(alpha=30, l1_ratio=1).fit(*data) for data in (lazy, (X, y)))
    assert compute_objective(actual, X, y) == pytest.approx(compute_objective(expected, X, y), rel=1e-9)
    path = berkson.logistic_path(*lazy, l1_ratio=1, alphas=[40, 30])
    np.testing.assert_allclose(path.coefs[-1], expected.coef_, atol=1e-4)


def test_sums_many_chunks_per_worker(client, monkeypatch):
    monkeypatch.setattr("berkson.data.dask_store._MAX_GROUP_SIZE", 3)
    X, y, _, _ = make_problem()
    with dask.config.set(scheduler=client):
        actual = LogisticRegression().fit(split_chunks(X, 100), split_chunks(y, 100))
    assert compute_objective(actual, X, y) == pytest.approx(
        compute_objective(LogisticRegression().fit(X, y), X, y), rel=1e-9
    )


@pytest.mark.parametrize("model", [berkson.FirthClassifier(), berkson.BatchGDClassifier(max_iter=5, tol=None)])
def test_firth_and_batch_match_in_memory_fit(model):
    X, y, _, _ = make_problem()
    np.testing.assert_allclose(model.fit(split_chunks(X), split_chunks(y)).coef_, model.fit(X, y).coef_, atol=1e-9)


def test_separation_is_diagnosed(scheduler):
    X, y, _, _ = make_problem()
    X[:, 2] = np.arange(len(X)) >= len(X) - 5
    with pytest.raises(SeparationError) as error:
        LogisticRegression(alpha=0).fit(split_chunks(X), split_chunks(y))
    assert error.value.columns == [2]


@pytest.mark.parametrize("classes", [2, 3])
def test_predictions_are_lazy(classes):
    X, y, weights, offset = make_problem(classes)
    y = np.array(["a", "b", "c"])[y]
    model, computed_chunks = LogisticRegression().fit(X, y, offset=offset), []
    instrumented = split_chunks(X).map_blocks(lambda block: computed_chunks.append(1) or block, meta=X[:0])
    methods = [model.decision_function, model.predict_proba, model.predict_log_proba, model.predict]
    lazy = [method(instrumented, offset) for method in methods]
    assert not computed_chunks
    for method, array in zip(methods, lazy, strict=True):
        expected = method(X, offset)
        assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
        assert array.compute() == pytest.approx(expected, abs=1e-9)
    has_weight = split_chunks(weights > 0)
    assert model.score(
        split_chunks(X)[has_weight],
        split_chunks(y)[has_weight],
        split_chunks(weights)[has_weight],
        split_chunks(offset)[has_weight],
    ) == pytest.approx(model.score(X, y, weights, offset))


def test_rejects_invalid_input():
    X, y, weights, _ = make_problem()
    corrupted = X.copy()
    corrupted[3500, 1] = np.nan
    for inputs, message in [
        ((split_chunks(corrupted), split_chunks(y)), "NaN at row 3500, column 1"),
        ((split_chunks(X), split_chunks(y)[1:]), "inconsistent numbers"),
        ((split_chunks(X), split_chunks(0 * y)), "only one class"),
        ((split_chunks(X), split_chunks(X[:, 0])), "continuous"),
        ((split_chunks(X), split_chunks(np.where(y, 1, np.nan))), "missing label"),
        ((split_chunks(X), split_chunks(y), -weights), "not negative"),
        ((split_chunks(X), split_chunks(y), 0 * weights), "Every weight is zero"),
        ((split_chunks(X), split_chunks(y), None, split_chunks(X)), "offset has the shape"),
        ((split_chunks(X)[:0], split_chunks(y)[:0]), "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            LogisticRegression().fit(*inputs)


def test_in_memory_methods_reject_dask_input():
    X, y, _, _ = make_problem()
    model = LogisticRegression(alpha=0).fit(X, y)
    unreadable = split_chunks(X).map_blocks(lambda block: 1 / 0, meta=X[:0])
    for call in [
        berkson.LogisticRegressionCV().fit,
        berkson.StochasticGDClassifier().fit,
        berkson.StochasticGDClassifier().partial_fit,
        lambda X, y: berkson.fit_many(X, y, y),
        lambda X, y: berkson.cross_check(model, X, y),
        lambda X, y: berkson.summarize(model, X, y, clusters=y),
    ]:
        with pytest.raises(ValueError, match="needs the rows in memory"):
            call(unreadable, y)
    with pytest.raises(ValueError, match="out of core, but holdout"):
        berkson.fit(dd.from_pandas(make_edge_case_table(50), npartitions=2), holdout=0.5)


def make_dask_frame(table):
    """Return a Dask frame with partitions of unequal size, one of them empty."""
    parts = [table[:1000], table[:0], table[1000:4000], table[4000:]]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=table[:0])


@pytest.mark.parametrize(("classes", "options"), [FIT_CASES[2], FIT_CASES[3], FIT_CASES[5]])
def test_frame_matches_in_memory_fit(scheduler, classes, options):
    table = make_edge_case_table(classes=classes)
    assert_same_fit(berkson.fit(make_dask_frame(table), **options), berkson.fit(table, **options))


def test_partitions_share_decimal_separator_on_custom_scheduler():
    table = make_edge_case_table()[["a", "y"]]
    table["a"] = [f"1.{100 + row % 700}" for row in range(len(table) - 1)] + ["1200,5"]
    with dask.config.set(scheduler=lambda graph, keys, **_: dask.get(graph, keys)):
        assert_same_fit(berkson.fit(make_dask_frame(table)), berkson.fit(table))


def test_frame_is_scored_lazily(scheduler):
    table = make_edge_case_table()
    model, frame = berkson.fit(table), make_dask_frame(table)
    np.testing.assert_allclose(model.predict_proba(frame).compute(), model.predict_proba(table))
    assert model.predict(frame).compute().tolist() == model.predict(table).tolist()
    with pytest.raises(ValueError, match="color"):
        model.predict(frame.drop(columns="color"))
    estimator = LogisticRegression(alpha=0).fit(frame[["a", "o"]], frame.y)
    assert estimator.feature_names_in_.tolist() == ["a", "o"]
    np.testing.assert_allclose(estimator.coef_, LogisticRegression(alpha=0).fit(table[["a", "o"]], table.y).coef_)
    assert estimator.score(frame[["a", "o"]], frame.y) == estimator.score(table[["a", "o"]], table.y)


def test_labels_stay_aligned_after_shuffle(scheduler):
    table = make_edge_case_table()[["a", "o", "w", "y"]]
    frame = dd.from_pandas(table, npartitions=8).shuffle("w", npartitions=3)  # whose order differs from run to run
    actual, expected = (LogisticRegression(alpha=0).fit(data[["a", "o"]], data.y) for data in (frame, table))
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-9)
    assert actual.score(frame[["a", "o"]], frame.y) == actual.score(table[["a", "o"]], table.y)


def persist_large_problem(client):
    X, y, _, _ = make_problem(n_rows=120_000)
    lazy = client.persist([split_chunks(X, 15_000), split_chunks(y, 15_000)])
    client.gather(client.compute([array.sum() for array in lazy]))  # blocks until they are computed
    return (X, y), lazy


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_fit_transfers_no_features_between_workers(client):
    _, lazy = persist_large_problem(client)

    def count_received_bytes():
        return sum(
            client.run(lambda dask_worker: sum(data["total"] for data in dask_worker.transfer_incoming_log)).values()
        )

    before = count_received_bytes()
    with dask.config.set(scheduler=client):
        LogisticRegression(alpha=0).fit(*lazy)
    assert count_received_bytes() - before <= 1.1 * lazy[1].nbytes  # labels may be sent to the workers that hold X


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_fit_recovers_from_killed_worker(client, monkeypatch):
    data, lazy = persist_large_problem(client)
    gather, passes = client.gather, []
    worker_address = min(min(client.who_has(client.futures_of(lazy[0])).values()))
    worker_pid = client.run(os.getpid)[worker_address]

    def kill_worker_and_gather(futures):
        passes.append(1)
        if len(passes) == 4:  # this pass has been submitted
            os.kill(worker_pid, signal.SIGKILL)
        return gather(futures)

    monkeypatch.setattr(client, "gather", kill_worker_and_gather)
    # Not scheduler=client: a restarting worker is sent a copy of the configuration.
    with dask.config.set(scheduler="dask.distributed"), client.as_current():
        actual = LogisticRegression(alpha=0).fit(*lazy)
    client.wait_for_workers(2, timeout=60)  # closing the cluster while a worker restarts can hang
    assert len(passes) > 5 and worker_address not in client.nthreads()
    np.testing.assert_allclose(actual.coef_, LogisticRegression(alpha=0).fit(*data).coef_, atol=1e-9)
