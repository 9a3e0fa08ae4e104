import contextvars
import errno
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc

import numpy as np
import pytest
from large_tables import FIT_CASES, assert_same_fit, make_edge_case_table

import berkson
from berkson.cli import main
from berkson.cli.arguments import format_flag
from berkson.data.disk_store import DiskPartitionStore
from berkson.encoding import out_of_core
from berkson.errors import SeparationError, option_formatter
from berkson.io import lines, parquet, text_file
from berkson.model import loader


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(text_file, "_HEAD_CHARACTERS", 2_000)
    monkeypatch.setattr(parquet, "_CHUNK_VALUE_COUNT", 20_000)
    monkeypatch.setattr(out_of_core, "_MIN_PARTITION_VALUES", 5_000)


@pytest.fixture
def temporary_files(monkeypatch):
    """The temporary files that have been opened."""
    opened, open_file = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: opened.append(open_file(**options)) or opened[-1])
    return opened


def save_table(table, path):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return path


@pytest.fixture
def path(tmp_path):
    return save_table(make_edge_case_table(), tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("suffix", "classes", "options"),
    [
        *(("csv", *fit) for fit in FIT_CASES),
        ("parquet", *FIT_CASES[3]),
        ("csv", 2, {"method": "batch", "iterations": 5, "alpha": 1}),
    ],
)
def test_streamed_fit_matches_in_memory_fit(tmp_path, suffix, classes, options):
    path = save_table(make_edge_case_table(classes=classes), tmp_path / f"table.{suffix}")
    assert_same_fit(berkson.fit(path, stream=True, **options), berkson.fit(path, **options))


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_streamed_libsvm_objective_matches_in_memory_fit(tmp_path, l1_ratio):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 700)).round(2) * (rng.random((3000, 700)) < 0.02)
    X[:2500, -1] = 0
    y = X[:, ::9].sum(axis=1) + rng.logistic(size=3000) > 0
    rows = (" ".join(f"{j + 1}:{row[j]}" for j in np.flatnonzero(row)) for row in X)
    path = tmp_path / "table.svm"
    path.write_text("".join(f"{label:d} {row}\n" for label, row in zip(y.tolist(), rows, strict=True)))

    def compute_objective(stream):
        model = berkson.fit(path, stream=stream, alpha=2.0, l1_ratio=l1_ratio, scale=False)
        coef = model.coef[0]
        loss = np.logaddexp(0, (1 - 2 * y) * (X @ coef + model.intercept)).sum()
        return loss + 2 * (l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * coef @ coef)

    assert compute_objective(True) == pytest.approx(compute_objective(False), rel=1e-9)


def test_separation_and_collinearity_are_diagnosed(tmp_path):
    table = make_edge_case_table()
    table.insert(3, "twice", 2 * table.a)
    table.loc[table.color == "mauve", "y"] = "no"
    path = save_table(table, tmp_path / "table.csv")
    with pytest.raises(SeparationError, match="separated by color=mauve,"):
        berkson.fit(path, stream=True, alpha=0)
    model = berkson.fit(path, stream=True)
    assert (model.details["method"], model.details["aliased"]) == ("firth", ["twice"])
    assert_same_fit(model, berkson.fit(path))


def test_detects_decimal_separator_in_last_chunk(tmp_path):
    rng = np.random.default_rng(2)
    rows = [f"1,{number};{label}\n" for number, label in rng.integers([100, 0], [999, 2], (9000, 2))]
    path = tmp_path / "table.csv"
    path.write_text("".join(["x;y\n", *rows, "1,5;1\n"]))
    assert_same_fit(berkson.fit(path, stream=True), berkson.fit(path, decimal=","))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_rows", [40, 41, 3000])
def test_medians_are_exact(weighted, n_rows):
    rng = np.random.default_rng(n_rows)
    columns = {
        "wide": rng.normal(size=n_rows) * 10.0 ** rng.integers(-30, 30, n_rows),
        "ties": rng.integers(-2, 2, n_rows).astype(float),
        "gap": np.resize([-1.5, 7.0], n_rows),
        "close": 1 + rng.integers(50, size=n_rows) * 2.0**-52,
    }
    counts = rng.integers(0, 4, n_rows) if weighted else np.ones(n_rows, int)
    table = columns | {"n": counts, "y": np.resize([0, 1, 1], n_rows)}
    options = {"counts": "n"} if weighted else {"ignore": "n"}
    model = berkson.fit(table, stream=True, missing="impute", alpha=1, **options)
    assert [feature.fill_value for feature in model.encoder.features] == [
        np.median(values.repeat(counts)) for values in columns.values()
    ]


@pytest.mark.parametrize("stream", [True, False])
def test_concatenates_multiple_files(tmp_path, path, stream):
    table = make_edge_case_table()
    parts = {
        "a.csv": table[:100],
        "b.csv": table[:0],
        "c.parquet": table[100:5000],
        "d.csv.gz": table.iloc[5000:, ::-1],
    }
    paths = [save_table(part, tmp_path / name) for name, part in parts.items()]
    model, expected = berkson.fit(paths, stream=stream), berkson.fit(path)
    assert model.encoder == expected.encoder
    assert model.details["final_cost"] == pytest.approx(expected.details["final_cost"], rel=1e-12)


def test_error_names_the_invalid_file(tmp_path, path, capsys):
    other = save_table(make_edge_case_table(50).drop(columns="b"), tmp_path / "other.csv")
    with pytest.raises(ValueError, match=r"other\.csv: its columns .* differ in b"):
        berkson.fit([path, other])
    save_table(make_edge_case_table(50).assign(w=-1), other)
    with pytest.raises(ValueError, match=r"other\.csv: line 2, column 'w'"):
        berkson.fit([path, other], weights="w", stream=True)
    assert main(["fit", str(path), str(other), "--save", str(other)]) == 2
    assert "overwrite the data" in capsys.readouterr().err


def test_streams_standard_input(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert main(["fit", "--stream", "--json"]) == 0
    context = contextvars.copy_context()
    context.run(option_formatter.set, format_flag)  # the notes name options as flags
    assert json.loads(capsys.readouterr().out) == context.run(berkson.fit, path, stream=True).record()
    assert main(["fit", str(path), "--stream"]) == 0
    assert "in chunks" in capsys.readouterr().out


def test_streams_automatically_when_file_exceeds_memory(path, monkeypatch):
    expected = berkson.fit(path)
    monkeypatch.setattr(loader, "_MIN_CHECKED_BYTES", 0)
    assert berkson.fit(path).details["training"]["auc"]
    monkeypatch.setattr("berkson.data.system_limits.get_memory_limit", lambda: 1_000_000)
    assert_same_fit(berkson.fit(path), expected)
    with pytest.raises(ValueError, match=r"too large for memory.*holdout.*stream=False"):
        berkson.fit(path, holdout=0.2)
    assert berkson.fit(path, holdout=0.2, stream=False).details["holdout"]


def test_streams_automatically_when_design_exceeds_memory(monkeypatch):
    rng = np.random.default_rng(3)
    table = {"level": rng.choice([*"abcdefghijklmnopqrst"], 5000), "y": rng.random(5000) < 0.3}
    expected = berkson.fit(table)
    monkeypatch.setattr(loader, "_MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr("berkson.data.system_limits.get_memory_limit", lambda: 1_000_000)
    assert_same_fit(berkson.fit(table), expected)


@pytest.mark.parametrize(
    "option",
    ["--alpha cv", "--holdout 0.2", "--cluster w", "--method sgd", "--trace --method batch", "--report a.html"],
)
def test_rejects_in_memory_options_before_reading(option, capsys):
    assert main(["fit", "absent.csv", "--stream", *option.split()]) == 2
    assert f"--stream fits out of core, but {option.split()[0]}" in capsys.readouterr().err


def test_streaming_reduces_peak_memory(tmp_path):
    path = save_table(make_edge_case_table(40_000).drop(columns="note"), tmp_path / "table.csv")

    def measure_peak_memory(stream):
        tracemalloc.start()
        berkson.fit(path, stream=stream, missing="impute", features="a,b,color", n_threads=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    berkson.fit(make_edge_case_table(200), stream=True, missing="impute", alpha=1)  # imports
    assert measure_peak_memory(True) < measure_peak_memory(False) / 4


def test_temporary_files_are_private_and_always_closed(path, temporary_files):
    threads = threading.active_count()
    berkson.fit(path, stream=True)
    with pytest.raises(ValueError, match="missing") as error:  # its traceback keeps every frame alive
        berkson.fit(path, stream=True, missing="error")
    assert error and len(temporary_files) == 3 and all(file.closed for file in temporary_files)
    assert threading.active_count() == threads
    store = DiskPartitionStore()
    if os.name == "posix":
        status = os.fstat(temporary_files[-1].fileno())
        assert (status.st_mode & 0o077, status.st_nlink) == (0, 0)
    store.close()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_reports_full_disk(path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", buffering=0))  # noqa: SIM115
    with pytest.raises(OSError, match=r"No space left.*TMPDIR") as error:
        berkson.fit(path, stream=True)
    assert error.value.errno == errno.ENOSPC


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_interrupt_leaves_no_temporary_file(tmp_path):
    command = [sys.executable, "-m", "berkson", "fit", "--stream"]
    settings = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, **settings, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        run.stdin.write(b"x,y\n" + (b"0.123456789012345,1\n" * 450_000))  # returns once two blocks have been read
        run.send_signal(signal.SIGINT)
        assert run.communicate()[1] == b""
    assert run.returncode == 130
    assert not os.listdir(tmp_path)
