"""The GIL, threads, child processes and interrupts."""

import _thread
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from estimator_cases import ESTIMATORS, THREADED_SHAPE, make_problem, run_python

import berkson
from berkson import BatchGDClassifier, FirthClassifier, LogisticRegression, LogisticRegressionCV, StochasticGDClassifier
from berkson.data.threads import ThreadPool
from berkson.kernels import extension

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@pytest.fixture(scope="module")
def large_problem():
    return make_problem(*THREADED_SHAPE)


def make_kernel_calls(X, y):
    loss, theta = extension.BinomialLoss(), np.zeros((1, 1 + X.shape[1]))
    block = extension.Block(extension.DenseMatrix(X), y.astype(np.int32), loss)
    block.compute_column_statistics(True)
    objective = extension.Objective(block, True, True)
    objective.set_penalty(1, 0)
    newton = extension.NewtonSolver(objective)
    newton.set_approximation(extension.CholeskyLbfgs(objective, 1, True), np.inf, 1, 0, 0)
    batch = extension.BatchGradientDescent(objective, theta, 0.1, None)
    stochastic = extension.StochasticGradientDescent(objective, theta, 0.1, None, True, 0)
    model = loss, theta[:, 1:], np.zeros(1), None, extension.RAW_PREDICTIONS
    return {
        "statistics": partial(block.compute_column_statistics, True),
        "gradient": partial(block.compute_loss_gradient, theta),
        "Hessian": partial(block.compute_hessian, theta),
        "Newton": partial(newton.minimize_objective, 1e-9, 10, True),
        "batch": partial(batch.run_iterations, 1),
        "stochastic": partial(stochastic.run_iterations, 1),
        "predict": partial(extension.predict_rows, extension.DenseMatrix(X), *model, np.empty(len(X))),
    }


@pytest.mark.parametrize("name", ["statistics", "gradient", "Hessian", "Newton", "batch", "stochastic", "predict"])
def test_kernels_release_the_gil(large_problem, name):
    call, start_event, interval = make_kernel_calls(*large_problem)[name], threading.Event(), sys.getswitchinterval()
    other_thread = threading.Thread(target=start_event.wait)
    sys.setswitchinterval(1000)  # so that the other thread runs only if a kernel releases the GIL
    try:
        other_thread.start()
        start_event.set()
        deadline = time.monotonic() + 20
        while other_thread.is_alive() and time.monotonic() < deadline:
            call()
        assert not other_thread.is_alive()
    finally:
        sys.setswitchinterval(interval)


def test_concurrent_fits_match_serial_fits(large_problem):
    def fit_and_predict(make_estimator):
        return make_estimator().fit(*large_problem).predict_proba(large_problem[0]).tobytes()

    serial = [fit_and_predict(make_estimator) for make_estimator in ESTIMATORS.values()]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_and_predict, [*ESTIMATORS.values()] * 2)) == serial * 2


def test_threads_can_share_a_fitted_model(large_problem):
    model, parts = LogisticRegression().fit(*large_problem), np.array_split(large_problem[0], 40)
    with ThreadPoolExecutor(4) as pool:
        for part, actual in zip(parts, pool.map(model.predict_proba, parts), strict=True):
            assert np.array_equal(actual, model.predict_proba(part))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_child_process_fits_after_parent(method):
    assert "True" in run_python(f"""
        import multiprocessing, numpy, berkson
        random = numpy.random.default_rng(0)
        X, y = random.random({THREADED_SHAPE}), random.integers(2, size={THREADED_SHAPE[0]})
        parent = berkson.LogisticRegression().fit(X, y)
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            child = pool.apply_async(berkson.LogisticRegression().fit, (X, y)).get(120)
        print((parent.coef_ == child.coef_).all())
    """)


LONG_FITS = {
    "batch, few rows": (BatchGDClassifier(learning_rate=1e-9, max_iter=10**9, tol=None).fit, (100, 2)),
    "batch": (BatchGDClassifier(learning_rate=1e-9, max_iter=10**6, tol=None).fit, THREADED_SHAPE),
    "stochastic": (StochasticGDClassifier(max_iter=10**5, tol=None).fit, THREADED_SHAPE),
    "Newton": (LogisticRegression(alpha=0).fit, (7000, 2800)),
    "Newton, one thread": (LogisticRegression(alpha=0, n_threads=1).fit, (7000, 2800)),
    "path": (partial(berkson.logistic_path, l1_ratio=1, alphas=100_000), THREADED_SHAPE),
    "cross-validated": (LogisticRegressionCV(alphas=100_000).fit, THREADED_SHAPE),
    "Firth": (FirthClassifier().fit, (20_000, 900)),
    "many": (partial(berkson.fit_many, groups=np.arange(40_000) // 500, alpha=0.01, l1_ratio=1), (40_000, 450)),
}


@pytest.fixture
def interrupt_handler():
    """A background job inherits an ignored SIGINT, which `interrupt_main` would not deliver."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interrupt_handler")
@pytest.mark.parametrize("name", LONG_FITS)
def test_interrupt_stops_fit_and_its_threads(name):
    fit, shape = LONG_FITS[name]
    X, y = make_problem(*shape)
    threads, interrupt_times = set(threading.enumerate()), []

    def send_interrupt():
        interrupt_times.extend([time.perf_counter(), time.process_time()])
        _thread.interrupt_main()

    timer = threading.Timer(0.3, send_interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            fit(X, y)
    finally:
        timer.cancel()
    # On a busy machine, time spent waiting for a CPU does not count.
    assert min(time.perf_counter() - interrupt_times[0], time.process_time() - interrupt_times[1]) < 0.5
    assert set(threading.enumerate()) - {timer} <= threads


@pytest.mark.usefixtures("interrupt_handler")
def test_interrupt_reaches_thread_waiting_for_worker():
    def run_task(is_worker):
        if is_worker:
            time.sleep(0.05)
            _thread.interrupt_main()
            deadline = time.monotonic() + 20
            while time.monotonic() < deadline:
                extension.check_interrupts()
            timeouts.append(True)

    timeouts = []
    with pytest.raises(KeyboardInterrupt), ThreadPool(2) as pool:
        pool.map(run_task, [False, True])
    assert not timeouts


@pytest.fixture
def count_peak_threads(monkeypatch):
    """A function that runs a call and returns its peak thread count, including the calling thread."""
    start, counts = threading.Thread.start, []
    monkeypatch.setattr(
        threading.Thread, "start", lambda thread: (start(thread), counts.append(threading.active_count()))
    )

    def count_threads(call, *arguments):
        counts[:] = [before := threading.active_count()]
        call(*arguments)
        assert threading.active_count() == before
        return 1 + max(counts) - before

    return count_threads


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("n_threads", [1, 2, 1000, None])
def test_n_threads_bounds_the_threads(large_problem, count_peak_threads, name, n_threads):
    model, limit = ESTIMATORS[name](n_threads=n_threads), min(n_threads or CPU_COUNT, CPU_COUNT)
    assert count_peak_threads(model.fit, *large_problem) <= limit
    assert count_peak_threads(model.predict_proba, large_problem[0]) <= limit


@pytest.mark.skipif(CPU_COUNT < 2 or not hasattr(os, "sched_setaffinity"), reason="needs two CPUs, and CPU affinity")
def test_cpu_affinity_bounds_the_threads(large_problem, count_peak_threads):
    allowed = os.sched_getaffinity(0)
    try:
        for count in (2, 1):
            os.sched_setaffinity(0, sorted(allowed)[:count])
            assert count_peak_threads(LogisticRegression(n_threads=8).fit, *large_problem) == count
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("n_threads", [1, 1000])
def test_n_threads_bounds_fit_many_and_logistic_path(large_problem, count_peak_threads, n_threads):
    many = partial(berkson.fit_many, groups=np.arange(THREADED_SHAPE[0]) // 100)
    for function in (many, partial(berkson.logistic_path, l1_ratio=1, alphas=2)):
        assert count_peak_threads(partial(function, n_threads=n_threads), *large_problem) <= min(n_threads, CPU_COUNT)


def test_small_fit_starts_no_thread(count_peak_threads):
    assert count_peak_threads(LogisticRegression().fit, *make_problem(1000, 10)) == 1


def test_failed_fit_leaks_no_thread(large_problem, count_peak_threads):
    X, y = large_problem[0].copy(), large_problem[1]
    X[-1, -1] = np.nan

    def fit_invalid_data(make_estimator):
        with pytest.raises(ValueError, match="NaN"):
            make_estimator().fit(X, y)

    for make_estimator in ESTIMATORS.values():
        assert count_peak_threads(fit_invalid_data, make_estimator) <= CPU_COUNT
