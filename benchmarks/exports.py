"""Model files against joblib, and exported scorers against skl2onnx's graph and scikit-learn."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import berkson
from benchmarks import problems
from benchmarks.post_estimation import make_frame
from benchmarks.timing import Table, check_installed

MIN_SECONDS = 0.2
NUMERIC_COLUMNS = ["age", "income", "smoke"]

_C_LOOP = """
void predict_rows(int row_count, int column_count, const double *X, double *probabilities) {
    for (long i = 0; i < row_count; i++) berkson_predict(X + i * column_count, NULL, probabilities + i * N_CLASSES);
}
"""


def fit_pipeline(frame):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    columns = make_column_transformer(("passthrough", NUMERIC_COLUMNS), (OneHotEncoder(), ["region"]))
    return make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(frame.drop(columns="y"), frame.y)


def time_model_files(table, directory, level_count):
    """Both writes are atomic and durable. Both files hold the encoder, the coefficients and their statistics."""
    import joblib

    def dump_durably():
        with open(directory / "model.tmp", "wb") as file:
            joblib.dump((pipeline, statistics), file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, pickle_path)

    frame = make_frame(20_000, level_count)
    model, pipeline = berkson.fit(frame, "y"), fit_pipeline(frame)
    statistics = [getattr(model.summary(), name) for name in ("std_error", "p_value", "interval", "covariance")]
    model_path, pickle_path = directory / "model.json", directory / "model.joblib"
    size = f"{len(model.terms)} terms"
    baselines = {"joblib": dump_durably}
    table.compare_calls(f"`Model.save`, {size}", partial(model.save, model_path), baselines, MIN_SECONDS)
    baselines = {"joblib": partial(joblib.load, pickle_path)}
    table.compare_calls(f"`load`, {size}", partial(berkson.load, model_path), baselines, MIN_SECONDS)


def open_session(graph):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads would spin while the other graph is timed
    return onnxruntime.InferenceSession(graph, options)


def convert_with_skl2onnx(estimator, input_types):
    """Return a session in double precision, like berkson's, whose probabilities are an array instead of dicts."""
    from skl2onnx import to_onnx

    return open_session(to_onnx(estimator, initial_types=input_types, options={"zipmap": False}).SerializeToString())


def time_onnx_table(table, class_count):
    from skl2onnx.common.data_types import DoubleTensorType, StringTensorType

    frame = make_frame(100_000, 10, class_count).astype({"smoke": float, "region": object})
    frame["y"] = frame.y.map("class {}".format)
    session = open_session(berkson.fit(frame[:5000], "y").export("onnx"))
    types = [
        *((name, DoubleTensorType([None, 1])) for name in NUMERIC_COLUMNS),
        ("region", StringTensorType([None, 1])),
    ]
    baseline = convert_with_skl2onnx(fit_pipeline(frame[:5000]), types)
    for row_count in (1, len(frame)):
        inputs = {name: frame[name].to_numpy()[:row_count] for name, _ in types}
        columns = {name: values[:, None] for name, values in inputs.items()}
        task = f"ONNX, {row_count:,} x 4 with a category, {class_count} classes"
        baselines = {"skl2onnx": partial(baseline.run, None, columns)}
        table.compare_calls(task, partial(session.run, None, inputs), baselines, MIN_SECONDS)


def fit_matrix(class_count):
    X, y = problems.make_dense(100_000, 30, class_count)
    return X, berkson.LogisticRegression().fit(X[:5000], np.char.add("class ", y[:5000].astype(str)))


def time_onnx_matrix(table, class_count):
    from skl2onnx.common.data_types import DoubleTensorType

    X, estimator = fit_matrix(class_count)
    session = open_session(estimator.export("onnx"))
    baseline = convert_with_skl2onnx(estimator.to_sklearn(), [("X", DoubleTensorType([None, X.shape[1]]))])
    for row_count in (1, len(X)):
        run_berkson, run_baseline = (partial(each.run, None, {"X": X[:row_count]}) for each in (session, baseline))
        task = f"ONNX, {row_count:,} x {X.shape[1]}, {class_count} classes"
        table.compare_calls(task, run_berkson, {"skl2onnx": run_baseline}, MIN_SECONDS)


def time_python(table, class_count):
    frame, namespace = make_frame(5000, 10, class_count), {}
    exec(berkson.fit(frame, "y").export("python"), namespace)
    run_berkson = partial(namespace["probabilities"], frame[:1].to_dict("records")[0])
    baselines = {"scikit-learn pipeline": partial(fit_pipeline(frame).predict_proba, frame[:1])}
    table.compare_calls(f"Python, 1 x 4 with a category, {class_count} classes", run_berkson, baselines, MIN_SECONDS)


def time_c(table, directory, class_count):
    """The times include one call through ctypes."""
    X, estimator = fit_matrix(class_count)
    source_path, library_path = directory / "score.c", directory / f"score_{class_count}.so"
    source_path.write_text(estimator.export("c") + _C_LOOP, encoding="utf-8")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source_path, "-o", library_path, "-lm"], check=True)
    predict_rows, probabilities = ctypes.CDLL(str(library_path)).predict_rows, np.empty((len(X), class_count))
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (X, probabilities)]
    for row_count in (1, len(X)):
        task = f"C, {row_count:,} x {X.shape[1]}, {class_count} classes"
        baselines = {"scikit-learn": partial(estimator.to_sklearn().predict_proba, X[:row_count])}
        table.compare_calls(task, partial(predict_rows, row_count, X.shape[1], *pointers), baselines, MIN_SECONDS)


def check_onnx_baseline():
    try:
        import onnxruntime  # noqa: F401
        import skl2onnx  # noqa: F401
    except ImportError as error:  # skl2onnx 1.20 needs scikit-learn below 1.10
        print(f"skipping ONNX: {error}", file=sys.stderr)
        return False
    return True


def main():
    if not check_installed("pandas", "sklearn"):
        return
    table, has_onnx = Table("Model files and exported code"), check_onnx_baseline()
    with tempfile.TemporaryDirectory() as directory:
        for level_count in (10, 200):
            time_model_files(table, Path(directory), level_count)
        for class_count in (2, 5):
            if has_onnx:
                time_onnx_table(table, class_count)
                time_onnx_matrix(table, class_count)
            time_python(table, class_count)
            if shutil.which("cc"):
                time_c(table, Path(directory), class_count)
    table.print_summary()
