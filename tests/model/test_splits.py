"""Cross-validation and holdout, with counts and clusters."""

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson.cli import main
from berkson.model.options import FitOptions
from berkson.model.training import train_model

COUNTED = pd.DataFrame(
    {"dose": [0, 0, 1, 1, 2, 2, 3, 3], "n": [900, 100, 700, 300, 400, 600, 150, 850], "y": [0, 1] * 4}
)
REPEATED = COUNTED.loc[COUNTED.index.repeat(COUNTED.n), ["dose", "y"]].reset_index(drop=True)


def make_clustered_frame():
    """Each site repeats one row of noise, so a split that divides a site rewards memorizing it."""
    rng = np.random.default_rng(0)
    sites = pd.DataFrame(rng.normal(size=(40, 30))).add_prefix("x").assign(site=range(40), y=np.arange(40) % 2)
    return sites.loc[sites.index.repeat(10)].reset_index(drop=True)


def test_cross_validation_splits_counts_like_repeated_rows():
    actual, expected = berkson.fit(COUNTED, "y", counts="n", alpha="cv"), berkson.fit(REPEATED, "y", alpha="cv")
    assert actual.coef == pytest.approx(expected.coef, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_holdout_splits_counts_like_repeated_rows(seed):
    model = berkson.fit(COUNTED, "y", counts="n", holdout=0.3, seed=seed)
    record = model.record()
    assert [np.sum(record[subset]["confusion"]) for subset in ("training", "holdout")] == [2800, 1200]
    assert record["holdout"]["auc"] == pytest.approx(berkson.fit(REPEATED, "y").record()["training"]["auc"], abs=0.03)
    assert any("1,200 observations" in note for note in model.notes)


def test_holdout_keeps_clusters_together():
    frame = make_clustered_frame()
    training = train_model(frame, FitOptions(target="y", features="x0", cluster="site", holdout=0.25))
    assert np.unique(training.partition.X, return_counts=True)[1].tolist() == [10] * 30
    with pytest.raises(ValueError, match="2 values of 'site'"):
        berkson.fit(frame[:20], "y", features="x0", cluster="site", holdout=0.1)


def test_cross_validation_keeps_clusters_together(tmp_path):
    frame = make_clustered_frame()
    frame.to_csv(tmp_path / "sites.csv", index=False)
    arguments = ["--cluster", "site", "--alpha", "cv", "--save", str(tmp_path / "model.json")]
    assert main(["fit", str(tmp_path / "sites.csv"), *arguments]) == 0
    alpha = berkson.load(tmp_path / "model.json").details["alpha"]
    assert alpha == pytest.approx(berkson.fit(frame, "y", cluster="site", alpha="cv").details["alpha"])
    assert alpha > 1000 * berkson.fit(frame, "y", ignore="site", alpha="cv").details["alpha"]
