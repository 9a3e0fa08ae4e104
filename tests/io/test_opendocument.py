"""OpenDocument workbooks, as pandas writes them."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import berkson


@pytest.mark.parametrize("engine", ["odf", "openpyxl"])
def test_merged_cells_apply_to_all_their_rows(tmp_path, engine):
    frame = pd.read_csv(Path(__file__).parents[2] / "examples/loans.csv").dropna().sort_values("region")
    path, formula = tmp_path / "merged.ods", "default ~ income + region"
    # pandas merges the repeated values of an outer index level.
    with path.open("wb") as file:
        frame.set_index(["region", "id"]).to_excel(file, engine=engine, startrow=2, startcol=1)
    model = berkson.fit(path, formula)
    assert model.record()["rows_used"] == len(frame)
    assert_allclose(model.coef, berkson.fit(frame, formula).coef)
