"""The cost to an application: the import, and scoring one row or a million."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import berkson
from benchmarks import problems
from benchmarks.timing import Table, check_installed


def measure_import_times(statements, repetitions=15):
    """The best seconds for each statement in a fresh Python. They are interleaved, so that any drift is shared."""
    program = "from time import perf_counter; start = perf_counter(); {}; print(perf_counter() - start)"
    times = [
        [float(subprocess.check_output([sys.executable, "-c", program.format(statement)])) for statement in statements]
        for _ in range(repetitions)
    ]
    return np.min(times, axis=0)


def time_imports():
    compileall.compile_dir(Path(berkson.__file__).parent, quiet=1)  # as pip does
    table, statement = Table("Importing", "Times `import numpy`"), "from berkson import LogisticRegression"
    seconds, numpy = measure_import_times([statement, "import numpy"])
    table.add_row(f"`{statement}`", seconds, "`import numpy`", numpy, f"{seconds / numpy:.2f}")
    if check_installed("sklearn"):
        (baseline,) = measure_import_times(["from sklearn.linear_model import LogisticRegression"], repetitions=2)
        table.add_row(f"`{statement}`", seconds, "scikit-learn", baseline, "")


def time_scoring():
    from sklearn.linear_model import LogisticRegression

    table = Table("`predict_proba`")
    X, y = problems.make_dense(1_000_000, 28)
    rows = {"1 x 28": X[:1], "100 x 28": X[:100], "10,000 x 28": X[:10_000], "1,000,000 x 28": X}
    rows |= {"1,000,000 x 28, Fortran order": np.asfortranarray(X), "1,000,000 x 28, float32": X.astype(np.float32)}
    ten_classes = problems.make_dense(100_000, 64, 10)
    words = problems.make_documents(100_000, 50_000)
    for data, tasks in (
        ((X, y), rows),
        (ten_classes, {"1 x 64, 10 classes": ten_classes[0][:1], "100,000 x 64, 10 classes": ten_classes[0]}),
        (words, {"1 x 50,000, sparse": words[0][:1], "100,000 x 50,000, sparse": words[0]}),
    ):
        for task, features in tasks.items():
            sample = data[0][:2000].astype(features.dtype), data[1][:2000]
            model, baseline = berkson.LogisticRegression().fit(*sample), LogisticRegression().fit(*sample)
            baselines = {"scikit-learn": partial(baseline.predict_proba, features)}
            table.compare_calls(task, partial(model.predict_proba, features), baselines, 0.4)


def main():
    time_imports()
    if check_installed("sklearn"):
        time_scoring()
