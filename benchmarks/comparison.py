"""Time to the same answer: berkson at its defaults, against baselines at their loosest sufficient tolerance.

Each library runs in a process of its own, so that no library's idle threads slow another. `baselines.json` records
the fastest baselines for each task and their tolerances. `--tune` tries every baseline again and rewrites it.
"""

import argparse
import json
import multiprocessing
import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import baselines
from benchmarks.timing import Table, measure_best_time

MAX_GAP = 1e-8  # a fit counts if its objective is this close to the best one known, relatively
TOLERANCES = [float(f"{10 ** (-half / 2):.0e}") for half in range(-4, 29)]  # 100, 30, 10, 3, ... 1e-14
ONE_THREAD = ", 1 thread"
DEFAULTS = "scikit-learn defaults"
MAX_REPETITIONS, REPETITIONS_TIMEOUT = 5, 5
BASELINES_PATH = Path(__file__).with_name("baselines.json")


def compute_loss(X, y, coef, intercept):
    raw_predictions = X @ np.atleast_2d(coef).T + np.ravel(intercept)
    if raw_predictions.shape[1] == 1:
        return np.logaddexp(0, np.where(y, -raw_predictions[:, 0], raw_predictions[:, 0])).sum()
    return (np.logaddexp.reduce(raw_predictions, axis=1) - raw_predictions[np.arange(len(y)), y]).sum()


def compute_objectives(task, fits):
    values = []
    for alpha, (coef, intercept) in zip(task.alphas, fits, strict=True):
        # A baseline's float32 coefficients would make its objective wrong by more than MAX_GAP.
        coef = np.asarray(coef, float).reshape(-1, task.X.shape[1])
        penalty = task.l1_ratio * np.abs(coef).sum() + (1 - task.l1_ratio) * np.square(coef).sum() / 2
        values.append(compute_loss(task.X, task.y, coef, intercept) + alpha * penalty)
    return np.array(values)


def cross_validate(fit, task, tol):
    """The mean held-out loss at each penalty. The best penalty is then refitted on all the rows."""
    if fit is baselines.fit_berkson:
        from berkson import LogisticRegressionCV

        model = LogisticRegressionCV(alphas=task.alphas, l1_ratios=[task.l1_ratio], cv=task.folds)
        return -model.fit(task.X, task.y).scores_[:, 0].mean(axis=0)
    losses = []
    for train, test in task.folds:
        path = fit(replace(task, X=task.X[train], y=task.y[train]), tol)
        X, y = task.X[test], task.y[test]
        losses.append([compute_loss(X, y, *step) / len(y) for step in path])
    means = np.mean(losses, axis=0)
    fit(replace(task, alphas=(task.alphas[means.argmin()],)), tol)
    return means


def _run_worker(name, connection):
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some baselines print from C
    solvers = {"berkson": baselines.fit_berkson, DEFAULTS: baselines.fit_sklearn_defaults, **baselines.BASELINES}
    fit = solvers[name.removesuffix(ONE_THREAD)]
    task = connection.recv()
    try:
        fit(
            baselines.Task(task.X[:200], np.arange(task.y[:200].size) % 2, task.alphas[:2], task.l1_ratio), 0.1
        )  # imports
        connection.send("ready")
        while True:
            tol, seconds, with_folds = connection.recv()
            times, deadline = [], perf_counter() + seconds
            # The first repetition has cold caches, so it is used alone only if it is long.
            while not times or perf_counter() < deadline or (len(times) == 1 and times[0] < 3):
                start = perf_counter()
                result = cross_validate(fit, task, tol) if with_folds else fit(task, tol)
                times.append(perf_counter() - start)
            connection.send((min(times), result if with_folds else compute_objectives(task, result)))
    except baselines.UnsupportedTaskError:
        pass
    except Exception as error:
        print(f"skipping {name}: {error!r:.200}", file=sys.stderr)


class BenchmarkProcess:
    """A library in its own process, holding one task."""

    def __init__(self, name, task):
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_run_worker, args=(name, child_connection), daemon=True)
        environment = dict(os.environ)
        if name.endswith(ONE_THREAD):
            os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        self.process.start()
        os.environ.clear()
        os.environ.update(environment)
        child_connection.close()
        self._send_request(task, timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    def _send_request(self, request, timeout):
        try:
            self.connection.send(request)
            if self.connection.poll(timeout):
                return self.connection.recv()
        except (EOFError, OSError):
            pass
        self.__exit__()
        return None

    def time_fit(self, tol, seconds=0.0, timeout=600.0, with_folds=False):
        """The best time within `seconds`, and the objectives. None if unsupported or timed out."""
        return self._send_request((tol, seconds, with_folds), timeout)

    def find_tolerance(self, optimum, loosest, seconds, timeout=600.0):
        """The first tolerance from `loosest` down whose fit counts, with its time and objectives; or None."""
        for tol in TOLERANCES[TOLERANCES.index(loosest) :]:
            if (result := self.time_fit(tol, seconds, timeout)) is None:
                return None
            if (result[1] <= optimum * (1 + MAX_GAP)).all():
                return tol, *result
        return None


def tune_baselines(task, optimum, names=baselines.BASELINES, timeout=60.0):
    """Yield (seconds, name, tolerance) for each baseline that takes at most about three times the best time so far."""
    for name in names:
        loosest = TOLERANCES[0]
        for variant in (name, name + ONE_THREAD):
            with BenchmarkProcess(variant, task) as process:
                match = process.find_tolerance(optimum, loosest, seconds=0.1, timeout=timeout)
            if match is None:
                break
            loosest, seconds, _ = match
            timeout = min(timeout, 0.5 + 3 * seconds)
            yield seconds, variant, loosest


def save_fastest_baselines(title, results):
    """Keep each of the three fastest solvers at its better thread count: the order can differ between machines."""
    best = {}
    for _, variant, tol in sorted(results):
        best.setdefault(variant.removesuffix(ONE_THREAD), (variant, tol))
    entries = json.loads(BASELINES_PATH.read_text()) | {title: dict(list(best.values())[:3])}
    BASELINES_PATH.write_text(json.dumps(entries, indent=2) + "\n")


def time_interleaved(berkson_process, baseline_process, tol, with_folds):
    """The best time of each. Interleaving exposes both to the same load on the host."""
    times, deadline = [], perf_counter() + REPETITIONS_TIMEOUT
    while not times or (len(times) < MAX_REPETITIONS and perf_counter() < deadline):
        berkson_result, baseline_result = (
            process.time_fit(tol, seconds=0.3, with_folds=with_folds) for process in (berkson_process, baseline_process)
        )
        times.append((berkson_result[0], baseline_result[0]))
    if with_folds:
        np.testing.assert_allclose(baseline_result[1], berkson_result[1], rtol=1e-3)
    return np.min(times, axis=0)


def run_benchmark(table, title, task, should_tune=False):
    with BenchmarkProcess("berkson", task) as berkson_process:
        berkson_seconds, berkson_result = berkson_process.time_fit(None, seconds=0.3)
        if should_tune:
            save_fastest_baselines(title, tune_baselines(task, berkson_result))
        times = {}
        entries = list(json.loads(BASELINES_PATH.read_text()).get(title, {}).items())
        for name, loosest in entries[: parse_arguments().baselines]:
            with BenchmarkProcess(name, task) as baseline_process:
                if (match := baseline_process.find_tolerance(berkson_result, loosest, seconds=0)) is None:
                    continue
                tol, _, baseline_result = match
                if (gap := (berkson_result / baseline_result - 1).max()) > MAX_GAP / 10:
                    sys.exit(f"{title}: berkson's objective is above {name}'s by {gap:.1e}")
                # Folds get the tolerance that the path on all the rows needed.
                times[f"{name}, tol {tol:g}"] = time_interleaved(
                    berkson_process, baseline_process, tol, bool(task.folds)
                )
        if task.folds and not times:
            berkson_seconds, _ = berkson_process.time_fit(None, with_folds=True)

    fastest = min(times, key=lambda name: times[name][1], default="none installed")
    berkson_seconds, baseline_seconds = times.get(fastest, (berkson_seconds, None))
    vector = np.ones(task.X.shape[1])
    one_product = measure_best_time(lambda: task.X @ vector, min_seconds=0.2)
    table.add_row(title, berkson_seconds, fastest, baseline_seconds, f"{berkson_seconds / one_product:,.0f}")
    return berkson_seconds, berkson_result


def compare_with_defaults(table, title, task):
    """Against scikit-learn at its default settings, converged or not. Its default solver has no L1 penalty."""
    if task.l1_ratio:
        return
    results = {}
    for name in ("berkson", DEFAULTS, DEFAULTS + ONE_THREAD):
        with BenchmarkProcess(name, task) as process:
            if result := process.time_fit(None, seconds=1.0):
                results[name] = result
    berkson_seconds, optimum = results.pop("berkson")
    if fastest := min(results, key=lambda name: results[name][0], default=None):
        seconds, objectives = results[fastest]
        table.add_row(title, berkson_seconds, fastest, seconds, f"{(objectives / optimum - 1).max():.0e}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the tasks whose titles hold one of these")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--baselines", type=int, metavar="N", help="time only the first N recorded for each task")
    parser.add_argument("--defaults", action="store_true", help="compare fits with scikit-learn's default settings")
    return parser.parse_args()


def select_tasks(tasks):
    """The builders that the command line asks for, by title, and whether it asks to tune the baselines."""
    arguments = parse_arguments()
    selected = [title for title in tasks if any(word in title for word in arguments.words or [""])]
    return {title: tasks[title] for title in selected}, arguments.tune


def make_table(title):
    return Table(title, "berkson, in units of one `X @ w`")
