"""Global state, imports, input arrays and memory are unchanged by a fit."""

import sys

import numpy as np
import pytest
from estimator_cases import ESTIMATORS, THREADED_SHAPE, make_problem, run_python


def test_import_and_fit_print_nothing_and_keep_global_state():
    pytest.importorskip("threadpoolctl")
    printed = run_python(f"""
        import gc, locale, logging, os, random, signal, sys, threading, warnings
        import numpy, threadpoolctl

        def get_state(one=1.0, tiny=5e-324):
            return dict(
                random=random.getstate(),
                numpy_random=numpy.random.get_state()[1].tolist() + [numpy.random.get_state()[2]],
                warnings=(list(warnings.filters), warnings.showwarning),
                blas=threadpoolctl.threadpool_info(),
                numpy=(numpy.geterr(), numpy.get_printoptions()),
                subnormals=(tiny * 3).hex(),
                rounding=(one + 1e-17, one - 1e-17, -one - 1e-17),
                process=(dict(os.environ), locale.setlocale(locale.LC_ALL), signal.getsignal(signal.SIGINT)),
                python=(gc.isenabled(), sys.getswitchinterval(), list(sys.path), list(logging.root.handlers)),
                threads=threading.enumerate(),
            )

        generator = numpy.random.default_rng(0)
        X = generator.random({THREADED_SHAPE})
        y = X[:, 0] > generator.random(len(X))
        before = get_state()
        from berkson import BatchGDClassifier, FirthClassifier, LogisticRegression, LogisticRegressionCV
        from berkson import StochasticGDClassifier, fit
        for model in (
            LogisticRegression(alpha=0), LogisticRegression(l1_ratio=1), LogisticRegressionCV(alphas=2),
            FirthClassifier(), BatchGDClassifier(),
            StochasticGDClassifier(learning_rate=1e-6, max_iter=1, tol=None, random_state=None),
        ):
            model.fit(X, y).predict_proba(X)
        fit(dict(x=X[:, 0], level=["a", "b", "c"] * 20_000 + ["a"], y=y)).summary()
        changed = [name for name, value in get_state().items() if value != before[name]]
        assert not changed, changed
    """)
    assert printed == ""


def test_fitting_arrays_imports_no_library_but_numpy():
    loaded = run_python("""
        import sys, numpy
        before = set(sys.modules)
        from berkson import LogisticRegression
        LogisticRegression().fit([[0], [1]], ["no", "yes"]).predict([[2]])
        files = {name.partition(".")[0] for name in set(sys.modules) - before if hasattr(sys.modules[name], "__file__")}
        print(*files - sys.stdlib_module_names - {"numpy"})
    """)
    assert loaded.split() == ["berkson"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fits_when_floating_point_errors_raise(name):
    X, y = make_problem(300, 3)
    X[0, 0], y[0] = 1e4, True  # its probability underflows
    with np.errstate(all="raise"):
        assert ESTIMATORS[name]().fit(X, y).predict_proba(X)[0, 1] > 0.5


@pytest.mark.parametrize("name", ESTIMATORS)
def test_input_arrays_are_not_modified_or_retained(name):
    X, y = make_problem(300, 3)
    inputs = [X + 1e6, y, 1 + X[:, 1], X[:, 2] / 10]
    copies = [array.copy() for array in inputs]
    references = [sys.getrefcount(array) for array in inputs]
    model = ESTIMATORS[name]().fit(*inputs)
    assert [sys.getrefcount(array) for array in inputs] == references
    assert all(map(np.array_equal, inputs, copies))
    for array in inputs:
        array.flags.writeable = False
    assert np.array_equal(ESTIMATORS[name]().fit(*inputs).coef_, model.coef_)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_thousand_fits_do_not_grow_memory():
    growth_bytes = run_python("""
        import contextlib, gc, mmap, pathlib, numpy
        from berkson import BatchGDClassifier, LogisticRegression, StochasticGDClassifier
        random = numpy.random.default_rng(0)
        X, y, three = random.random((60, 4)), random.integers(2, size=60), random.integers(3, size=60)
        ridge, lasso = LogisticRegression(), LogisticRegression(l1_ratio=1)
        batch = BatchGDClassifier(max_iter=2, tol=None)
        stochastic = StochasticGDClassifier(learning_rate=1e-3, max_iter=1, tol=None)
        fits = [(ridge, X, y), (ridge, X, three), (lasso, X, y), (batch, X, y), (stochastic, X, y)]

        def measure_resident_bytes(rounds):
            for _ in range(rounds):
                for model, features, labels in fits:
                    model.fit(features, labels).predict_proba(features)
                with contextlib.suppress(ValueError):
                    ridge.fit(X * numpy.nan, y)
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

        gc.disable()  # a fit's memory must not wait for a collection
        baseline = measure_resident_bytes(2100)  # fills the interpreter's free lists, of 2,000 tuples
        print(measure_resident_bytes(2000) - baseline)
    """)
    assert int(growth_bytes) < 200_000  # 20 bytes a fit: less than any allocation
