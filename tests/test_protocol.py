import pickle
import subprocess
import sys

import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import get_tags

from berkson.estimators.protocol import Estimator, check_unknown_options, make_not_fitted_error, warn_column_vector


class MinimalEstimator(Estimator):
    _accepts_sparse = False

    def __init__(self, *, alpha=1.0, factors=None, **options):
        check_unknown_options(options)
        self.alpha = alpha
        self.factors = factors

    def fit(self, X, y, sample_weight=None, offset=None):
        return self


def test_parameters_survive_a_clone_and_only_changed_ones_are_shown():
    copy = clone(MinimalEstimator().set_params(factors=[1, 0]))
    assert copy.get_params() == {"alpha": 1.0, "factors": [1, 0]}
    assert repr(copy) == "MinimalEstimator(factors=[1, 0])"


def test_tags_follow_the_class():
    assert is_classifier(MinimalEstimator())
    assert not get_tags(MinimalEstimator()).input_tags.sparse


@pytest.mark.parametrize(("option", "advice"), [("penalty", "l1_ratio=1"), ("n_jobs", "n_threads"), ("typo", "'typo'")])
def test_other_libraries_options_get_advice(option, advice):
    with pytest.raises(TypeError, match=advice):
        MinimalEstimator(**{option: 1})
    model = MinimalEstimator()
    with pytest.raises(ValueError, match=advice):
        model.set_params(alpha=2.0, **{option: 1})
    assert model.alpha == 1.0


def test_errors_and_warnings_are_scikit_learns_too_and_pickle():
    error = pickle.loads(pickle.dumps(make_not_fitted_error(MinimalEstimator())))
    assert isinstance(error, NotFittedError)
    assert "MinimalEstimator" in str(error)
    with pytest.warns(DataConversionWarning):
        warn_column_vector()


def test_an_error_unpickles_without_loading_scikit_learn():
    program = "import pickle, sys; error = pickle.load(sys.stdin.buffer); print(error, 'sklearn' in sys.modules)"
    saved = pickle.dumps(make_not_fitted_error(MinimalEstimator()))
    output = subprocess.run([sys.executable, "-c", program], input=saved, capture_output=True, check=True).stdout
    assert output.strip().endswith(b"call fit first. False")


def test_metadata_requests_survive_a_clone_and_are_checked():
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        MinimalEstimator().set_fit_request(offset=True)
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(MinimalEstimator().set_fit_request(offset="exposure"))
        assert model.get_metadata_routing().fit.requests == {"sample_weight": None, "offset": "exposure"}
        with pytest.raises(TypeError, match="groups"):
            model.set_fit_request(groups=True)
    assert not hasattr(model, "set_partial_fit_request")
