"""Streaming against the same fit in memory, and Dask arrays against dask-ml."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import berkson
from benchmarks.files import BERKSON_MAIN, time_best_process, time_process
from benchmarks.problems import make_documents
from benchmarks.timing import Table, check_installed, measure_best_time

TABLE_ROWS, N_COLUMNS = 400_000, 20
DASK_ROWS, N_CHUNKS = 1_000_000, 10


def generate_tables(count, n_categories=0):
    import pyarrow as pa

    true_coef = np.random.default_rng(0).normal(0, 0.3, N_COLUMNS)
    for seed in range(1, count + 1):
        random = np.random.default_rng(seed)
        X = random.normal(size=(N_COLUMNS, TABLE_ROWS)).round(5)
        columns = {f"v{index}": values for index, values in enumerate(X)}
        for index in range(n_categories):
            levels = pa.array([f"level {level}" for level in range(3 + index)])
            columns[f"v{index}"] = levels.take(random.integers(len(levels), size=TABLE_ROWS))
        yield pa.table(columns | {"y": (true_coef @ X + random.logistic(size=TABLE_ROWS) > 0).astype(int)})


def write_table(path, count, n_categories=0):
    import pyarrow.csv
    import pyarrow.parquet

    tables = generate_tables(count, n_categories)
    first = next(tables)
    if path.suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(path, first.schema)
    else:
        writer = pyarrow.csv.CSVWriter(path, first.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none"))
    with writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return path


def write_libsvm(path):
    X, y = make_documents(100_000, 50_000, length=40)
    pairs = [f"{index}:{value:.4f}" for index, value in zip((X.indices + 1).tolist(), X.data.tolist(), strict=True)]
    rows = (" ".join(pairs[start:stop]) for start, stop in zip(X.indptr[:-1], X.indptr[1:], strict=True))
    path.write_text("".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)))
    return path


def make_streaming_table():
    return Table("Streaming, whole process", "Peak MB", "Peak MB in memory", "Relative gap in cost")


def compare_streaming(results, name, path, *options, repetitions=2):
    costs, runs = [], []
    for flag in ("--stream", "--no-stream"):
        saved = path.with_name("model.json")
        runs.append(
            time_best_process(BERKSON_MAIN, "fit", path, flag, "--save", saved, *options, repetitions=repetitions)
        )
        costs.append(berkson.load(saved).record()["final_cost"])
    gap = "" if "--alpha" in options else f"{abs(costs[0] / costs[1] - 1):.0e}"  # the cost leaves out a penalty
    results.add_row(name, runs[0][0], "berkson, in memory", runs[1][0], runs[0][1], runs[1][1], gap)


def time_streaming(directory):
    results, scoring = make_streaming_table(), []
    for suffix in ("csv", "parquet"):
        for count in (1, 10):
            path, shape = write_table(directory / f"data.{suffix}", count), f"{count * TABLE_ROWS:,} x {N_COLUMNS}"
            compare_streaming(results, f"{shape}, {suffix}", path)
            for command in ("predict", "evaluate") if suffix == "csv" else ():
                scoring.append(
                    (f"{command}, {shape}", *time_process(BERKSON_MAIN, command, directory / "model.json", path))
                )
            path.unlink()
    path = write_table(directory / "data.csv", 1, n_categories=8)
    compare_streaming(results, f"{TABLE_ROWS:,} x {N_COLUMNS}, 8 of them text", path)
    compare_streaming(results, "the same, imputing", path, "--missing", "impute")
    compare_streaming(results, "the same, elastic net", path, "--alpha", "500", "--l1-ratio", "0.5")
    path = write_libsvm(directory / "data.svm")
    compare_streaming(results, "LIBSVM, 100,000 x 50,000, L2", path, "--alpha", "1", "--no-scale")
    compare_streaming(results, "the same, lasso", path, "--alpha", "1", "--no-scale", "--l1-ratio", "1")
    results = Table("Scoring a file, whole process", "Peak MB")
    for name, seconds, peak in scoring:
        results.add_row(name, seconds, "", None, peak)


def make_persisted_arrays(client, n_columns):
    """X and y, persisted. Each chunk is a different draw from one model."""
    import dask
    import dask.array as da
    from distributed import wait

    def make_chunk(seed):
        shared = np.random.default_rng(0)
        mixing = np.eye(n_columns) + shared.normal(0, n_columns**-0.5 / 2, (n_columns, n_columns))
        random = np.random.default_rng(seed)
        X = random.standard_normal((DASK_ROWS // N_CHUNKS, n_columns)) @ mixing
        return X, (X @ shared.normal(0, 1.5 * n_columns**-0.5, n_columns) + random.logistic(size=len(X)) > 0) * 1

    pairs = [dask.delayed(make_chunk)(seed) for seed in range(1, N_CHUNKS + 1)]
    shapes = [((DASK_ROWS // N_CHUNKS, n_columns), float), ((DASK_ROWS // N_CHUNKS,), int)]
    arrays = [da.concatenate([da.from_delayed(pair[index], *shapes[index]) for pair in pairs]) for index in range(2)]
    arrays = client.persist(arrays)
    wait(arrays)
    return arrays


def compute_objective(model, X, y):
    loss = np.logaddexp(0, (1 - 2 * y) * (X @ model.coef_.ravel() + model.intercept_)).sum()
    return float(loss) + float(np.square(model.coef_).sum()) / 2


def time_dask(widths=(28, 200)):
    from distributed import Client, LocalCluster

    results = Table("Dask: ten chunks on two workers of one thread, alpha = 1", "Relative gap to memory", "Baseline's")
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    settings = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": logging.ERROR}
    with LocalCluster(**settings, **addresses) as workers, Client(workers) as client:
        for width in widths:
            X, y = make_persisted_arrays(client, width)
            estimator, baseline, baseline_seconds = berkson.LogisticRegression(), None, None
            seconds = measure_best_time(partial(estimator.fit, X, y))
            if check_installed("dask_ml"):
                from dask_ml.linear_model import LogisticRegression

                baseline = LogisticRegression(solver="newton", tol=0.03, solver_kwargs={"normalize": False})
                baseline_seconds = measure_best_time(partial(baseline.fit, X, y), min_repetitions=2)
            X, y = X.compute(), y.compute()
            optimum = compute_objective(berkson.LogisticRegression().fit(X, y), X, y)
            gaps = [
                f"{abs(compute_objective(model, X, y) / optimum - 1):.0e}" if model else ""
                for model in (estimator, baseline)
            ]
            results.add_row(f"{DASK_ROWS:,} x {width}", seconds, "dask-ml newton", baseline_seconds, *gaps)


def main():
    if check_installed("pyarrow", "scipy"):
        with tempfile.TemporaryDirectory() as directory:
            time_streaming(Path(directory))
    if check_installed("distributed"):
        time_dask()
