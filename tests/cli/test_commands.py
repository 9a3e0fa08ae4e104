"""The commands, as a user runs them."""

import csv
import io
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from loans import format_csv, make_loans, write_file

import berkson
from berkson.cli import main
from berkson.cli.arguments import format_flag, parse_arguments
from berkson.kernels import BUILD
from berkson.model import methods

DATA = make_loans()
COMMAND = [sys.executable, "-m", "berkson"]

# The ten rows of Jason Brownlee's tutorial on logistic regression by stochastic gradient descent.
TEN_ROWS = """\
2.7810836,2.550537003,0
1.465489372,2.362125076,0
3.396561688,4.400293529,0
1.38807019,1.850220317,0
3.06407232,3.005305973,0
7.627531214,2.759262235,1
5.332441248,2.088626775,1
6.922596716,1.77106367,1
8.675418651,-0.2420686549,1
7.673756466,3.508563011,1
"""


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs a command line in a directory with data.csv, and returns its stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, format_csv(DATA))

    def run_cli(line, status=0):
        try:
            actual = main(shlex.split(line))
        except SystemExit as exit:
            actual = exit.code
        stdout, stderr = capsys.readouterr()
        assert actual == status, stderr
        return stdout, stderr

    return run_cli


def test_fit_prints_coefficients_costs_and_notes(run_cli):
    stdout, stderr = run_cli("fit data.csv --alpha 1 --holdout 0.2")
    model = berkson.fit(DATA, alpha=1, holdout=0.2)
    printed = float(re.search(r"region=south +(\S+)", stdout)[1])
    assert printed == pytest.approx(model.coef[0, model.terms.index("region=south")], rel=1e-3)
    for text in ("0.693147181", f"{model.details['final_cost']:.9f}", "event is default = yes", "On 40 held-out rows"):
        assert text in stdout
    assert stderr == ""


def test_trials_and_bounds_reach_the_fit(run_cli, tmp_path):
    (tmp_path / "doses.csv").write_text("dose,n,died\n1,20,1\n2,20,7\n3,20,12\n4,20,18\n")
    assert "Goodness of fit, on 2 degrees of freedom" in run_cli("fit doses.csv --trials n")[0]
    assert "At a bound" in run_cli("fit doses.csv --trials n --bounds dose=-1:1 --save model.json")[0]
    assert berkson.load("model.json").coef.tolist() == [[1]]
    assert json.loads(run_cli("evaluate model.json doses.csv --json")[0])["auc"] > 0.8


def test_sgd_reproduces_the_tutorial(run_cli, tmp_path):
    write_file(tmp_path, TEN_ROWS)
    stdout, _ = run_cli(
        "fit data.csv --method sgd --learning-rate 0.3 --iterations 10 --no-scale --no-shuffle --loss brier"
    )
    for text in ("-0.406605464", "0.852573316", "-1.10474626", "100.00%", "There is no optimum"):
        assert text in stdout


def test_batch_descent_reproduces_the_tutorial(run_cli, public_data):
    path = public_data / "logistic_regression_data.txt"
    stdout, _ = run_cli(f"fit '{path}' --method batch --learning-rate 0.001 --iterations 4000")
    for text in ("0.693147181", "0.409267747", "Stopped short of the optimum", "0.203497702"):
        assert text in stdout


def test_standard_input_gives_the_same_json(run_cli):
    piped = subprocess.run(
        [*COMMAND, "fit", "--json"], input=format_csv(DATA), text=True, capture_output=True, check=True
    )
    assert (piped.stdout, piped.stderr) == run_cli("fit data.csv --json")
    assert json.loads(piped.stdout) == berkson.fit(DATA).record()


def test_predict_writes_a_row_for_each_row(run_cli, tmp_path):
    run_cli("fit data.csv --save model.json")
    write_file(
        tmp_path, "grade,id,region,age,income\n1,007,north,40,10\n1,8,moon,40,50\n2,,south,,50\n3,1.50,NORTH,40,99\n"
    )
    stdout, stderr = run_cli("predict model.json data.csv --keep id --keep age")
    first, *_, last = berkson.fit(DATA).predict_proba("data.csv")[:, 1].tolist()
    assert stdout == f"id,age,probability,prediction\n007,40,{first!r},yes\n8,40,,\n,,,\n1.50,40,{last!r},no\n"
    assert "2 rows could not be scored: age is missing (1), region has a level not seen in training (1)" in stderr
    assert run_cli("predict model.json data.csv --threshold 0")[0].count("yes") == 2
    assert "specify each name separately" in run_cli("predict model.json data.csv --keep id,age", 2)[1]


def test_predict_for_three_classes(run_cli):
    run_cli("fit data.csv --target region --save model.json")
    rows = list(csv.DictReader(io.StringIO(run_cli("predict model.json data.csv")[0])))
    assert [row["prediction"] for row in rows] == berkson.load("model.json").predict(DATA).tolist()
    assert all(row["probability"] == row[f"probability_{row['prediction']}"] for row in rows)


def test_predict_escapes_spreadsheet_formulas(run_cli, tmp_path):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "\t=1", 'a,"b"\nc', "x;=1", "-1", "+2.5", "1e-3"]
    write_file(tmp_path, format_csv({"=id": ids, "x": [1, 2, 3, 4, 5] * 2, "y": ["=yes", "-1"] * 5}))
    run_cli("fit data.csv --features x --save model.json")
    header, *rows = csv.reader(io.StringIO(run_cli("predict model.json data.csv --keep =id --threshold 0")[0]))
    assert header[0] == "'=id"
    assert [row[0] for row in rows] == ["'" + text for text in ids[:5]] + ids[5:]
    assert {row[2] for row in rows} == {"'=yes"}
    assert run_cli("predict model.json data.csv --threshold 1")[0].endswith(",-1\n")


def test_control_characters_in_names_are_escaped(run_cli, tmp_path):
    write_file(tmp_path, format_csv(DATA).replace("south", "\x1b[2Jsouth").replace("default", "de\x07fault"))
    assert run_cli("fit data.csv")[0].replace("\n", "").isprintable()


def test_evaluate_matches_the_python_api(run_cli):
    run_cli("fit data.csv --save model.json")
    expected = berkson.fit(DATA).evaluate(DATA, threshold=0.3)
    assert json.loads(run_cli("evaluate model.json data.csv --threshold 0.3 --json")[0]) == expected
    assert re.search(rf"AUC +{expected['auc']:.6f}", run_cli("evaluate model.json data.csv")[0])


def test_export_matches_the_python_api(run_cli):
    run_cli("fit data.csv --save model.json")
    assert run_cli("export model.json --to sql --table t --keep id")[0] == berkson.fit(DATA).export(
        "sql", table="t", keep="id"
    )


@pytest.mark.parametrize("method", ["", "--method batch --iterations 30", "--method sgd --iterations 3 --counts grade"])
def test_check_agrees(run_cli, method):
    assert json.loads(run_cli(f"check data.csv --json {method}")[0])["agrees"] is True


def test_check_fails_on_a_wrong_fit(run_cli, monkeypatch):
    fit_dataset = methods.fit_dataset

    def fit_with_wrong_intercept(*arguments):
        result = fit_dataset(*arguments)
        result.intercept[:] += 0.01
        return result

    monkeypatch.setattr(methods, "fit_dataset", fit_with_wrong_intercept)
    assert "DISAGREES" in run_cli("check data.csv", status=1)[0]


def test_demo_fits_and_checks_all_three_methods(run_cli):
    results = json.loads(run_cli("demo --json")[0])["fits"]
    assert [(result["method"], result["agrees"]) for result in results] == [
        ("newton", True),
        ("batch", True),
        ("sgd", True),
    ]
    assert np.allclose(results[0]["coef"], results[1]["coef"], rtol=1e-3)
    assert run_cli("demo")[0].count("agrees") == 3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "empty"),
        ("1,2,0\n3,1\n4,5,1\n", "", "line 2 has 2 fields"),
        ("a,b,y\n1,2,0\n3,x,1\n4,5,1\n", "", "line 3, column 'b'"),
        ("a,y\n1,0\nNaN,1\n4,1\n", "--missing error", "line 3, column 'a'"),
        ("a,y\n1,0\n2,0\n", "", "one class"),
        ("a,y\n1e200,0\n-1e200,1\n3e200,1\n0,0\n", "", "values of a are too large"),
        (format_csv(DATA), "--method batch --learning-rate 1e6 --iterations 9", "too large"),
        (format_csv(DATA), "--method sgd --learning-rate 1e300", "too large"),
        (format_csv(DATA), "--alpha lots", "--alpha"),
        (format_csv(DATA), "--save data.csv", "would overwrite the data"),
        (format_csv(DATA), "--save absent/model.json", "directory that exists"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_gets_one_message_and_changes_nothing(run_cli, tmp_path, text, options, message):
    data, old = write_file(tmp_path, text), write_file(tmp_path, "the old model", "model.json")
    stdout, stderr = run_cli(f"fit data.csv --save model.json {options}", status=2)
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert message in stderr
    assert (data.read_text(), old.read_text()) == (text, "the old model")


def test_rejects_missing_or_swapped_files(run_cli):
    assert "absent.csv: No such file" in run_cli("fit absent.csv", status=2)[1]
    run_cli("fit data.csv --save model.json")
    assert "save the table as CSV" in run_cli("fit model.json", status=2)[1]
    assert "data.csv is not a berkson model" in run_cli("predict data.csv model.json", status=2)[1]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("l1_ratio", ..., "--l1-ratio"),
        ("missing", "impute", "--missing impute"),
        ("alpha", 0, "--alpha 0"),
        ("firth", True, "--firth"),
        ("scale", False, "--no-scale"),
        ("stream", False, "--no-stream"),
        ("ignore", ["id", "first name"], "--ignore 'id,first name'"),
        ("reference", {"region": "south", "grade": 2}, "--reference region=south --reference grade=2"),
    ],
)
def test_format_flag(name, value, expected):
    assert format_flag(name, value) == expected


def test_messages_spell_flags_only_while_a_command_runs(run_cli):
    assert "--loss brier needs --method sgd" in run_cli("fit data.csv --loss brier", status=2)[1]
    with pytest.raises(ValueError, match="loss='brier' needs method='sgd'"):
        berkson.fit(DATA, loss="brier")


def test_version_names_the_kernel_build(run_cli):
    assert run_cli("--version")[0] == f"berkson {berkson.__version__} ({BUILD} kernels)\n"


POST_ESTIMATION_COMMANDS = ["test", "contrast", "compare", "covariance", "effects", "diagnose"]


@pytest.mark.parametrize(
    "command", ["", "fit", "predict", "evaluate", "check", "export", "demo", *POST_ESTIMATION_COMMANDS]
)
def test_help_has_examples_that_parse_and_options_that_are_documented(run_cli, command):
    usage, examples = run_cli(f"{command} --help")[0].split("examples:")
    for example in re.findall(r"berkson (\w+(?: [^\s>]+)*)", examples):
        assert "--help" in example or parse_arguments(shlex.split(example))["command"]
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "command-line.md").read_text() + (docs / "export.md").read_text()
    assert {option for option in re.findall(r"--[a-z][a-z1-]+", usage) if option not in manual} <= {"--help"}


def test_a_closed_pipe_is_not_an_error(run_cli, tmp_path):
    run_cli("fit data.csv --save model.json")
    write_file(tmp_path, format_csv(make_loans(20_000)))
    with subprocess.Popen([*COMMAND, "predict", "model.json", "data.csv"], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_slow_input_shows_progress_on_a_terminal():
    import pty
    import select
    import termios

    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with subprocess.Popen([*COMMAND, "fit", "--json"], stdin=-1, stdout=-1, stderr=terminal) as process:
        printed = b""
        while b"Reading" not in printed and select.select([controller], [], [], 30)[0]:
            printed += os.read(controller, 1000)
        stdout, _ = process.communicate(format_csv(DATA).encode())
    os.close(controller)
    os.close(terminal)
    assert b"Reading" in printed
    assert json.loads(stdout)["rows_used"] == 200


@pytest.mark.parametrize("method", ["batch", "sgd"])
def test_gradient_descent_accepts_a_sparse_design(run_cli, tmp_path, method):
    write_file(
        tmp_path, format_csv({"branch": [f"b{row % 40}" for row in range(200)]} | DATA | {"region": ["north"] * 200})
    )
    options = f"data.csv --features branch,age --method {method} --iterations 2"
    assert "branch=b7" in run_cli(f"fit {options} --trace")[0]
    assert json.loads(run_cli(f"check {options} --json")[0])["agrees"]
    if method == "batch":
        streamed, in_memory = (json.loads(run_cli(f"fit {options} --json {flag}")[0]) for flag in ("--stream", ""))
        assert streamed["final_cost"] == pytest.approx(in_memory["final_cost"], rel=1e-12)


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_reference_levels_change_the_terms_and_no_probability(run_cli, stream):
    run_cli("fit data.csv --categorical grade --save default.json")
    run_cli(f"fit data.csv --reference Region=SOUTH --reference grade=2.0 --save model.json {stream}")
    default_model, model = berkson.load("default.json"), berkson.load("model.json")
    assert model.terms[2:] == ["region=north", "region=west coast", "grade=1", "grade=3"]
    assert model.coef[0, 2] == pytest.approx(-default_model.coef[0, 2])
    assert np.allclose(model.predict_proba(DATA), default_model.predict_proba(DATA))
    assert berkson.fit(DATA, reference={"region": "south", "grade": 2}).terms == model.terms
    assert "which has north, south" in run_cli("fit data.csv --reference region=east", 2)[1]
    assert "as in region=south" in run_cli("fit data.csv --reference south", 2)[1]
    assert "not a class" in run_cli("fit data.csv --reference default=maybe", 2)[1]


def test_odds_ratios_near_one_keep_enough_digits_to_differ(run_cli, tmp_path):
    write_file(tmp_path, format_csv(DATA | {"income": [1000 * income for income in DATA["income"]]}))
    ratio, low, high = map(float, re.search(r"^income.*", run_cli("fit data.csv")[0], re.MULTILINE)[0].split()[-3:])
    assert low < ratio < high < 1
