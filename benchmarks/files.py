"""From a file or a frame to a model, and back to scores, against pandas plus scikit-learn's newton-cholesky."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np

import berkson
from benchmarks.timing import Table, check_installed

BASELINE = "pandas + scikit-learn"
N_COLUMNS, N_CATEGORIES = 25, 8

# The baseline's fastest form: no pipeline, and dummies only where there is text.
BASELINE_FIT = """
import pickle, sys
import pandas as pd
from sklearn.linear_model import LogisticRegression
frame = pd.read_csv(sys.argv[1])
y = frame.pop("y")
X = pd.get_dummies(frame, drop_first=True)
model = LogisticRegression(solver="newton-cholesky", alpha=0).fit(X, y)
pickle.dump(model, open(sys.argv[2], "wb"))
"""
BASELINE_PREDICT = """
import pickle, sys
import pandas as pd
model = pickle.load(open(sys.argv[2], "rb"))
p = model.predict_proba(pd.get_dummies(pd.read_csv(sys.argv[1]).drop(columns="y"), drop_first=True))[:, 1]
pd.DataFrame({"probability": p, "prediction": (p >= 0.5).astype(int)}).to_csv(sys.stdout, index=False)
"""
NUMPY_READ = "import numpy; numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)"
BERKSON_MAIN = "import sys; from berkson.cli import main; sys.exit(main())"
WITHOUT_ARROW = "import sys; sys.modules['pyarrow'] = None; " + BERKSON_MAIN


def make_frame(n_rows, n_categories):
    import pandas as pd

    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, N_COLUMNS)).round(5)
    y = X @ random.normal(0, 0.3, N_COLUMNS) + random.logistic(size=n_rows) > 0
    frame = pd.DataFrame(X, columns=[f"v{index}" for index in range(N_COLUMNS)])
    for index in range(n_categories):
        frame[f"v{index}"] = random.choice([f"level {level}" for level in range(3 + index)], n_rows)
    return frame.assign(y=y.astype(int))


def write_csv_file(frame, path):
    import pyarrow.csv

    write_options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pyarrow.table(frame), path, write_options)
    return path


@cache
def compile_berkson():
    """As pip does, and did for the baselines."""
    compileall.compile_dir(Path(berkson.__file__).parent, quiet=1)


def time_process(program, *arguments):
    """The seconds that a whole process takes, and its peak memory in MB (None where the system does not say)."""
    # The process reads its own peak: the figure that its parent gets starts from the parent's size.
    peak = "import atexit; atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read()))\n"
    prelude = "import sys\n" + (peak if os.path.exists("/proc/self/status") else "")
    compile_berkson()
    start = perf_counter()
    command = [sys.executable, "-c", prelude + program, *arguments]
    process = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
    seconds = perf_counter() - start
    return seconds, next(
        (int(line.split()[1]) // 1024 for line in process.stderr.splitlines() if "VmHWM" in line), None
    )


def time_best_process(program, *arguments, repetitions=3):
    return min(time_process(program, *arguments) for _ in range(repetitions))


def time_whole_processes(directory, shapes=((500, 0), (500, N_CATEGORIES), (300_000, 0), (300_000, N_CATEGORIES))):
    results = Table("Files, whole process", "Peak MB", "Baseline's MB")
    model_path, pickle_path = directory / "model.json", directory / "model.pickle"
    for n_rows, n_categories in shapes:
        path = write_csv_file(make_frame(n_rows, n_categories), directory / "data.csv")
        tasks = {"fit": (BASELINE_FIT, ["fit", path, "--save", model_path])}
        programs = {"": BERKSON_MAIN}
        if n_rows > 500:
            tasks["predict"] = (BASELINE_PREDICT, ["predict", model_path, path])
            programs[", without pyarrow"] = WITHOUT_ARROW
        for task, (baseline_program, arguments) in tasks.items():
            baseline_seconds, baseline_memory = time_best_process(baseline_program, path, pickle_path)
            for variant, program in programs.items():
                seconds, memory = time_best_process(program, *arguments)
                results.add_row(
                    f"{task}, {format_shape(n_rows, n_categories)}{variant}",
                    seconds,
                    BASELINE,
                    baseline_seconds,
                    memory,
                    baseline_memory,
                )
        if len(programs) > 1 and not n_categories:
            seconds, memory = time_best_process(NUMPY_READ, path)
            results.add_row(f"numpy.loadtxt alone, {format_shape(n_rows, 0)}", seconds, "", None, memory, "")


def format_shape(n_rows, n_categories):
    return f"{n_rows:,} x {N_COLUMNS}" + (f", {n_categories} of them text" if n_categories else "")


def time_growth(directory):
    results = Table("A file ten times as long", "Peak MB")
    header, _, rows = (
        write_csv_file(make_frame(150_000, N_CATEGORIES), directory / "data.csv").read_bytes().partition(b"\n")
    )
    for copies in (1, 10):
        (directory / "data.csv").write_bytes(header + b"\n" + rows * copies)
        for task, arguments in {
            "fit": ["--save", directory / "model.json"],
            "predict": [directory / "model.json"],
        }.items():
            seconds, memory = time_best_process(BERKSON_MAIN, task, *arguments, directory / "data.csv", repetitions=2)
            results.add_row(f"{task}, {format_shape(150_000 * copies, N_CATEGORIES)}", seconds, "", None, memory)


def time_frames():
    import pandas as pd
    from sklearn.linear_model import LogisticRegression

    def fit_baseline(frame):
        X = pd.get_dummies(frame.drop(columns="y"), drop_first=True)
        return LogisticRegression(solver="newton-cholesky", alpha=0).fit(X, frame["y"])

    results = Table("Data frames")
    for n_rows in (500, 20_000, 300_000):
        for n_categories in (0, N_CATEGORIES):
            frame = make_frame(n_rows, n_categories)
            task = f"fit(), {format_shape(n_rows, n_categories)}"
            results.compare_calls(
                task, lambda frame=frame: berkson.fit(frame, "y"), {BASELINE: lambda frame=frame: fit_baseline(frame)}
            )
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4000))).add_prefix("v").assign(y=[0, 1] * 100)
    results.compare_calls(
        "fit(alpha=1), 200 x 4,000",
        lambda: berkson.fit(wide, "y", alpha=1, scale=False),
        {BASELINE: lambda: LogisticRegression(solver="newton-cg", tol=1e-6).fit(wide.drop(columns="y"), wide["y"])},
    )


def time_one_row():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    results = Table("One raw record")
    for n_categories, step in ((N_CATEGORIES, 3), (N_CATEGORIES, 1)):
        frame = make_frame(2000, n_categories)
        X, text = frame.iloc[:, :-1:step], list(frame.columns[:n_categories:step])
        encoder = make_column_transformer((OneHotEncoder(drop="first"), text), remainder="passthrough")
        baseline = make_pipeline(encoder, LogisticRegression(solver="newton-cholesky")).fit(X, frame["y"])
        model, row = berkson.fit(frame, "y", features=list(X)), X.iloc[:1]
        record = row.to_dict("records")[0]
        results.compare_calls(
            f"predict_one, {X.shape[1]} columns, {len(text)} of them text",
            lambda model=model, record=record: model.predict_one(record),
            {"scikit-learn pipeline": lambda baseline=baseline, row=row: baseline.predict_proba(row)},
        )


def main():
    if check_installed("pandas", "pyarrow", "sklearn"):
        with tempfile.TemporaryDirectory() as directory:
            time_whole_processes(Path(directory))
            time_growth(Path(directory))
        time_frames()
        time_one_row()
