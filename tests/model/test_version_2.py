"""Model files of version 2, with the results of the release that wrote them. Never regenerate or edit them."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import berkson

DIRECTORY = Path(__file__).with_name("version_2")
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


def assert_contains(actual, expected):
    """A later release may add keys, and kernel builds round differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == (pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else expected)


def test_a_large_covariance_is_saved_exactly_as_base64(tmp_path):
    generator, path = np.random.default_rng(0), tmp_path / "model.json"
    model = berkson.fit({f"x{j}": generator.normal(size=500) for j in range(40)} | {"y": np.arange(500) % 2})
    model.save(path)
    np.testing.assert_array_equal(berkson.load(path).summary().covariance, model.summary().covariance)
    document = json.loads(path.read_text())
    covariance = document["summary"]["covariance"]
    values = np.frombuffer(base64.b64decode(covariance["matrix"]), "<f8")
    assert values[-1] == pytest.approx(model.summary().std_error[-1] ** 2, rel=1e-12)
    for content in (values[1:].tobytes(), values.tobytes()[1:], (values * np.nan).tobytes()):
        covariance["matrix"] = base64.b64encode(content).decode()
        path.write_text(json.dumps(document))
        with pytest.raises(ValueError, match="statistics are damaged"):
            berkson.load(path)


def test_a_stored_base64_covariance_gives_the_stored_standard_errors():
    path = DIRECTORY / "base64" / "model.json"
    stored = json.loads(path.read_text())["summary"]
    assert isinstance(stored["covariance"]["matrix"], str)
    assert_allclose(np.sqrt(berkson.load(path).summary().covariance.diagonal()), stored["std_error"], rtol=1e-12)


@pytest.mark.parametrize("kind", ["multinomial", "ordinal", "conditional"])
def test_rejects_firth_in_a_model_that_is_not_binary(kind, tmp_path):
    document = json.loads((DIRECTORY / f"{kind}.json").read_text())
    document["fit"]["method"] = "firth"
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="'fit'"):
        berkson.load(tmp_path / "model.json")


def test_every_file_has_expected_results():
    assert {path.stem for path in DIRECTORY.glob("*.json")} == {*EXPECTED, "expected"}


@pytest.mark.parametrize("kind", EXPECTED)
def test_predictions_are_unchanged(kind):
    model = berkson.load(DIRECTORY / f"{kind}.json")
    expected = [row or [np.nan] * len(model.classes) for row in EXPECTED[kind]["probabilities"]]
    assert_allclose(model.predict_proba(DIRECTORY / "rows.csv"), expected, rtol=1e-12)


@pytest.mark.parametrize("kind", [kind for kind in EXPECTED if EXPECTED[kind]["summary"]])
def test_summary_is_unchanged(kind):
    summary = berkson.load(DIRECTORY / f"{kind}.json").summary()
    assert_contains(summary.to_dict(), EXPECTED[kind]["summary"])
    assert_allclose(summary.covariance.ravel(), np.array(EXPECTED[kind]["covariance"], float), rtol=1e-9)


@pytest.mark.parametrize("kind", EXPECTED)
def test_load_and_save_round_trip(kind, tmp_path):
    berkson.load(DIRECTORY / f"{kind}.json").save(tmp_path / "again.json")
    before, after = (json.loads(path.read_text()) for path in (DIRECTORY / f"{kind}.json", tmp_path / "again.json"))
    assert_contains(after, {key: before[key] for key in before.keys() - {"version", "written_by"}})
