"""The summary, the fallbacks, the trace and the HTML report, through `fit` and the command line."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from html import unescape

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from loans import format_csv, make_loans, write_file

import berkson
from berkson.cli import main

FRAME = pd.DataFrame(make_loans()).assign(branch=np.arange(200) % 17, times=np.arange(200) % 3 + 1)
OPTIONS = {"target": "default", "features": ["income", "region"]}
SEPARATED = {"dose": [1, 2, 3, 4, 5, 6, 7, 8], "noise": [3, 1, 4, 1, 5, 1, 2, 6], "cured": [0, 0, 0, 0, 1, 1, 1, 1]}


@pytest.fixture
def run_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_fit(columns, options="", status=0):
        write_file(tmp_path, format_csv(columns))
        assert main(["fit", "data.csv", *shlex.split(options)]) == status
        return capsys.readouterr()

    return run_fit


@pytest.mark.parametrize(
    ("options", "statsmodels_options"),
    [
        ({}, {}),
        ({"robust": True}, {"cov_type": "HC0"}),
        ({"cluster": "branch"}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME["branch"]}}),
    ],
)
def test_model_standard_errors_match_statsmodels_and_survive_saving(options, statsmodels_options, tmp_path):
    model = berkson.fit(FRAME, **OPTIONS, **options, marginal_effects=True)
    reference = smf.logit("I(1 * (default == 'yes')) ~ income + region", FRAME).fit(disp=0, **statsmodels_options)
    np.testing.assert_allclose(model.record()["std_error"], reference.bse.iloc[[0, 3, 1, 2]], rtol=1e-7)
    effects = model.summary().marginal_effects()
    change = reference.predict(FRAME.assign(region="south")) - reference.predict(FRAME.assign(region="north"))
    np.testing.assert_allclose(effects.effect[:2], [reference.get_margeff().margeff[2], change.mean()], rtol=1e-7)
    model.save(tmp_path / "model.json")
    assert berkson.load(tmp_path / "model.json").tables() == model.tables()


def test_counts_and_sampling_weights_differ():
    counted, sampled = (berkson.fit(FRAME, **OPTIONS, **{kind: "times"}).summary() for kind in ("counts", "weights"))
    repeated = berkson.fit(FRAME.loc[FRAME.index.repeat(FRAME["times"])], **OPTIONS).summary()
    np.testing.assert_allclose(counted.std_error, repeated.std_error, rtol=1e-7)
    assert (sampled.std_error > 1.3 * counted.std_error).all()


def test_multinomial_model_summary_matches_summarize():
    frame = pd.DataFrame(make_loans(n_classes=3))
    X, y = frame[["income", "age"]], frame["default"]
    direct = berkson.summarize(berkson.LogisticRegression(alpha=0).fit(X, y), X, y)
    summary = berkson.fit(frame, features=["income", "age"], marginal_effects=True).summary()
    assert str(summary) == str(direct).replace("Log odds of ", "Log odds of default = ")
    assert str(summary.marginal_effects()) == str(direct.marginal_effects())


def test_missing_marginal_effects_error_names_the_option():
    with pytest.raises(ValueError, match="marginal_effects=True"):
        berkson.fit(FRAME, **OPTIONS).summary().marginal_effects()


def test_separation_fallback_is_reported_first(run_fit):
    assert run_fit(SEPARATED).out.startswith("The classes are separated by dose, so this fit uses Firth's method.\n")
    fallback, requested = (json.loads(run_fit(SEPARATED, f"--json {option}").out) for option in ("", "--firth"))
    assert (fallback["method"], fallback["coef"], requested["fallback"]) == ("firth", requested["coef"], None)
    three_classes = SEPARATED | {"cured": [0, 0, 0, 1, 1, 1, 2, 2]}
    assert re.match("The classes are separated by dose.* alpha = 1", run_fit(three_classes).out)
    assert "needs two classes" in run_fit(three_classes, "--firth", 2).err
    assert json.loads(run_fit(SEPARATED, "--robust --json").out)["std_error"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--firth --alpha 1", "--firth is a penalty"),
        ("--robust --alpha 1", "cannot be combined"),
        ("--cluster grade --method sgd", "cannot be combined"),
        ("--trace", "needs --method"),
        ("--report data.csv", "overwrite the data"),
        ("--report nowhere/page.html", "directory that exists"),
        ("--report same --save same", "same file"),
    ],
)
def test_rejects_incompatible_options(run_fit, options, message):
    assert message in run_fit(make_loans(), options, 2).err


def test_report_without_matplotlib_names_the_extra(run_fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "`plot` extra" in run_fit(make_loans(), "--report page.html", 2).err


@pytest.mark.parametrize("extra", ["", "--alpha 3 --counts grade", "--offset grade", "three classes"])
@pytest.mark.parametrize("method", ["batch", "sgd", "sgd --loss brier --no-shuffle"])
def test_trace_ends_at_the_kernels_coefficients(run_fit, method, extra):
    if "brier" in method and extra == "three classes":
        method = "sgd --seed 4"
    data = make_loans(30, n_classes=3 if extra == "three classes" else 2)
    options = f"--features income,age --method {method} --iterations 3 {extra.replace('three classes', '')}"
    out, trace = run_fit(data, options + " --trace --json")
    record, lines = json.loads(out), [line for line in trace.splitlines() if line and "undone" not in line]
    mean, scale = np.array([line.split()[1:] for line in lines[2:4]], float).T
    size = 3 * len(record["coef"])
    last = [line.split()[-1] for line in lines[-size:]] if method == "batch" else lines[-1].split()[-size:]
    theta = np.array(last, float).reshape(-1, 3)
    np.testing.assert_allclose(theta[:, 1:], record["coef"] * scale, atol=1e-8)
    np.testing.assert_allclose(theta[:, 0], record["intercept"] + record["coef"] @ mean, atol=1e-8)


PROBE = """<body><iframe src="page.html"></iframe><script>onload = () => {
  const page = frames[0].document;
  document.body.textContent = JSON.stringify({
    text: page.body.innerText,
    tags: [...page.querySelectorAll("*")].map(element => element.localName),
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_report_renders_names_as_text_in_a_browser(tmp_path):
    names = ["<b>$x$</b>\x01", "<img src=x onerror=alert(1)> 漢", "</title><script>alert(1)</script>"]
    labels = FRAME["default"].map({"yes": "<i>", "no": "&amp;"})
    berkson.fit(dict(zip(names, [FRAME["income"], FRAME["age"], labels], strict=True)), report=tmp_path / "page.html")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it will not start as root otherwise
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    observed = json.loads(unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert all(
        text in observed["text"] for text in ["<b>$x$</b>\\x01", *names[1:], "<i>", "&amp;", "200 training rows"]
    )
    assert not {"b", "i", "script"} & set(observed["tags"])
    assert (observed["drawn"], observed["fetched"]) == ([True] * 6, 0)
