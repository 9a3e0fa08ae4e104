"""Estimators as model files and exported code, pickles of a `Model`, and the C export's compiler guard."""

import pickle
import shutil
import sqlite3
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from loans import make_loans
from numpy.testing import assert_allclose, assert_array_equal

import berkson

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
LATENT = X @ [1, -1, 0.5] + RNG.logistic(size=90)
FRAME = pd.DataFrame(X, columns=["a", "y", "c"])
ESTIMATORS = [
    (berkson.LogisticRegression(), LATENT > 0),
    (berkson.LogisticRegression(), np.array(["low", "middle", "high"])[np.digitize(LATENT, [-1, 1])]),
    (berkson.LogisticRegressionCV(alphas=3), np.digitize(LATENT, [-1, 1])),
    (berkson.FirthClassifier(), np.sign(LATENT)),
    (berkson.StochasticGDClassifier(max_iter=3, tol=None), LATENT > 0),
]


@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS)
def test_a_saved_estimator_predicts_the_same(estimator, y, tmp_path):
    estimator.fit(FRAME, y).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    for source in (X, X.tolist(), sp.csr_array(X), FRAME[["c", "a", "y"]]):
        assert_allclose(model.predict_proba(source), estimator.predict_proba(FRAME), atol=1e-14)
        assert_array_equal(model.predict(source), estimator.predict(FRAME))


@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS)
def test_an_estimator_on_arrays_exports_one_onnx_input(estimator, y):
    session = pytest.importorskip("onnxruntime").InferenceSession(estimator.fit(X, y).export("onnx"))
    assert_allclose(session.run(["probabilities"], {"X": X})[0], estimator.predict_proba(X), atol=1e-14)


def test_an_estimator_exports_its_offset():
    estimator = berkson.LogisticRegression().fit(X[:, :2], LATENT > 0, offset=X[:, 2])
    expected, connection = estimator.predict_proba(X[:, :2], offset=X[:, 2]), sqlite3.connect(":memory:")
    FRAME.set_axis(["x1", "x2", "offset"], axis=1).to_sql("data", connection)
    assert_allclose([row[0] for row in connection.execute(estimator.export("sql"))], expected[:, 1], atol=1e-14)
    connection.close()
    session = pytest.importorskip("onnxruntime").InferenceSession(estimator.export("onnx"))
    assert_allclose(session.run(None, {"X": X[:, :2].copy(), "offset": X[:, 2].copy()})[0], expected, atol=1e-14)


def test_rejects_what_a_model_file_cannot_hold():
    with pytest.raises(ValueError, match="not fitted"):
        berkson.LogisticRegression().export("sql")
    with pytest.raises(ValueError, match="offset for each"):
        berkson.LogisticRegression().fit(X, np.digitize(LATENT, [-1, 1]), offset=X).export("c")
    with pytest.raises(ValueError, match="by name"):
        berkson.fit(make_loans(100), "default").predict_proba(X)


def test_a_model_pickles_as_its_model_file():
    columns = make_loans(100)
    model = berkson.fit(columns, "default")
    content = pickle.dumps(model)
    assert b'"berkson-model"' in content
    assert b"berkson.encoding" not in content
    assert_array_equal(pickle.loads(content).predict_proba(columns), model.predict_proba(columns))
    assert pickle.loads(content).record() == model.record()


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(("flag", "compiles"), [("-O2", True), ("-ffast-math", False), ("-ffinite-math-only", False)])
def test_c_compiles_only_without_fast_math(flag, compiles):
    source = berkson.fit(make_loans(100), "default ~ sqrt(age) + cut(income, 3)").export("c")
    # As in the Windows SDK, NAN is not a constant expression here.
    prefix = "#include <math.h>\n#undef NAN\nextern double runtime_nan;\n#define NAN runtime_nan\n"
    command = ["cc", flag, "-fsyntax-only", "-xc", "-"]
    process = subprocess.run(command, input=prefix + source, text=True, capture_output=True)
    assert (process.returncode == 0, "without fast math" in process.stderr) == (compiles, not compiles)
