"""Model files written by the first release, with its results. Never regenerate or edit them."""

import json
from pathlib import Path

import numpy as np
import pytest

import berkson

DIRECTORY = Path(__file__).with_name("version_1")
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
parametrize_models = pytest.mark.parametrize("kind", EXPECTED)


def test_every_file_has_expected_results():
    assert {path.stem for path in DIRECTORY.glob("*.json")} == {*EXPECTED, "expected"}


@parametrize_models
def test_predictions_match_first_release(kind):
    model, rows = berkson.load(DIRECTORY / f"{kind}.json"), DIRECTORY / ("rows.svm" if kind == "libsvm" else "rows.csv")
    expected = [row or [np.nan] * len(model.classes) for row in EXPECTED[kind]["probabilities"]]
    # Not bit for bit: kernel builds round differently.
    np.testing.assert_allclose(model.predict_proba(rows), expected, rtol=1e-12, atol=1e-300)
    assert model.predict(rows).tolist() == EXPECTED[kind]["predictions"]


@parametrize_models
def test_summary_matches_first_release(kind):
    summary, expected = berkson.load(DIRECTORY / f"{kind}.json").summary(), EXPECTED[kind]
    pairs = list(zip(summary.records(), expected["table"], strict=True))
    if expected["effects"]:
        pairs += zip(summary.marginal_effects().records(), expected["effects"], strict=True)
    for record, saved in pairs:
        for key, value in saved.items():
            assert record[key] == (pytest.approx(value, rel=1e-9) if isinstance(value, float) else value)


@parametrize_models
def test_load_and_save_round_trip(kind, tmp_path):
    berkson.load(DIRECTORY / f"{kind}.json").save(tmp_path / "again.json")
    before, after = (json.loads(path.read_text()) for path in (DIRECTORY / f"{kind}.json", tmp_path / "again.json"))
    kept = before.keys() - {"version", "written_by"}
    assert {key: after[key] for key in kept} == {key: before[key] for key in kept}


def test_documented_formula_matches_saved_probability():
    document = json.loads((DIRECTORY / "counts-offset.json").read_text())
    first_row = [41.5, 30, 1, 0, 1, 0, 1]  # income, age, south, west coast, grade 2, grade 3, owner
    raw_prediction = document["intercept"][0] + np.dot(document["coef"][0], first_row) + 0.25
    assert 1 / (1 + np.exp(-raw_prediction)) == pytest.approx(
        EXPECTED["counts-offset"]["probabilities"][0][1], rel=1e-12
    )
