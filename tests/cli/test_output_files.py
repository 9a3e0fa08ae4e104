"""Writing a model or a report never damages the data, another file or the terminal."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import berkson
from berkson.cli import main

TEXT = "x,y\n" + "".join(f"{row % 7},{'yes' if row % 3 else 'no'}\n" for row in range(40))
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and devices")


@pytest.fixture(autouse=True)
def write_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(TEXT)


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("option", ["--save", "--report"])
@pytest.mark.parametrize("path", ["data.csv/", "data.csv/.", "absent/../data.csv", "./data.csv", "link", "link/", ""])
def test_rejects_a_destination_that_is_not_a_new_file(option, path, capsys):
    os.symlink("data.csv", "link")
    expected = read_directory()
    assert main(["fit", "data.csv", option, path]) == 2
    assert option in capsys.readouterr().err
    assert read_directory() == expected


def test_rejects_a_destination_inside_a_data_directory(capsys):
    os.mkdir("dataset")
    assert main(["fit", "dataset", "--save", "dataset/model.json"]) == 2
    assert "inside the data set's directory" in capsys.readouterr().err


def test_save_rejects_a_trailing_separator():
    with pytest.raises(OSError, match="name of a file"):
        berkson.fit("data.csv").save("data.csv/")
    assert Path("data.csv").read_text() == TEXT


def test_a_read_only_destination_is_rejected_before_any_file_is_written(capsys):
    Path("model.json").write_text("old")
    os.chmod("model.json", 0o444)
    expected = read_directory()
    assert main(["fit", "data.csv", "--report", "report.html", "--save", "model.json"]) == 2
    assert "read-only" in capsys.readouterr().err
    assert read_directory() == expected


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_mode():
    Path("model.json").write_text("old")
    os.chown("model.json", 1234, 5678)
    os.chmod("model.json", 0o640)
    assert main(["fit", "data.csv", "--save", "model.json"]) == 0
    status = os.stat("model.json")
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)
    assert berkson.load("model.json").terms == ["x"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_failure_after_fitting_changes_no_file():
    Path("report.html").write_text("old")
    expected = read_directory()
    assert main(["fit", "data.csv", "--report", "report.html", "--save", "/dev/full"]) == 2
    with open("/dev/full", "w") as full_device:
        command = [sys.executable, "-m", "berkson", "fit", "data.csv", "--save", "model.json"]
        assert subprocess.run(command, stdout=full_device, stderr=subprocess.DEVNULL).returncode != 0
    assert read_directory() == expected


@posix_only
def test_a_closed_pipe_does_not_prevent_saving():
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([sys.executable, "-m", "berkson", "fit", "data.csv", "--save", "m.json"], stdout=writer, check=True)
    os.close(writer)
    assert berkson.load("m.json").terms == ["x"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_predict_escapes_control_characters_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    Path("data.csv").write_text(TEXT.replace("yes", "yes\x1b[31m"))
    berkson.fit("data.csv").save("model.json")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert main(["predict", "model.json", "data.csv", "--keep", "y"]) == 0
    output = capsys.readouterr().out
    assert ("\x1b" in output, "\\x1b" in output) == (not is_terminal, is_terminal)
