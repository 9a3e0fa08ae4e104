"""Small inputs that each represent a class of bug. The expected values come from Newton's method at 60 digits."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from berkson import CollinearityWarning, LogisticRegression, SeparationError

CASES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parents[1].glob("cases/*.json"))}
pytestmark = pytest.mark.parametrize("container", [np.array, np.asfortranarray, sp.csr_array])


def parametrize_cases(kind):
    names = [name for name, case in CASES.items() if case["expect"]["kind"] == kind]
    assert names
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def fit_case(case, container):
    return LogisticRegression(**case["params"]).fit(container(case["X"]), case["y"], case.get("sample_weight"))


def assert_expected_probabilities(model, case):
    expected = case["expect"]["proba"]
    np.testing.assert_allclose(model.predict_proba(case["X"][: len(expected)]), expected, rtol=1e-7, atol=1e-10)


@parametrize_cases("solution")
def test_the_solution_is_accurate_and_emits_no_warning(case, container):
    with warnings.catch_warnings(action="error"):
        model = fit_case(case, container)
    np.testing.assert_allclose(model.coef_, case["expect"]["coef"], rtol=1e-7)
    np.testing.assert_allclose(model.intercept_, case["expect"]["intercept"], rtol=1e-7)
    assert_expected_probabilities(model, case)


@parametrize_cases("collinear")
def test_collinear_columns_are_named_and_the_last_gets_zero(case, container):
    with pytest.warns(CollinearityWarning) as caught:
        model = fit_case(case, container)
    columns = case["expect"]["columns"]
    assert [warning.message.columns for warning in caught] == [columns]
    assert np.flatnonzero(model.aliased_).tolist() == np.flatnonzero(model.coef_ == 0).tolist() == columns[-1:]
    assert_expected_probabilities(model, case)


@parametrize_cases("separation")
def test_separating_columns_are_named(case, container):
    with pytest.raises(SeparationError, match="alpha=1") as caught:
        fit_case(case, container)
    assert caught.value.columns == case["expect"]["columns"]


@parametrize_cases("error")
def test_rejects_invalid_input_and_names_the_cause(case, container):
    with pytest.raises(ValueError, match=".*".join(case["expect"]["mentions"])):
        fit_case(case, container)
