"""Logistic regression: exact at its defaults, fast, and needing only NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name is imported on first use, so that a program loads only the modules that it uses.
_MODULE_BY_NAME = {
    "BatchGDClassifier": "estimators.descent",
    "CollinearityWarning": "errors",
    "ColumnRangeError": "errors",
    "ConditionalLogisticRegression": "estimators.conditional",
    "ConvergenceError": "errors",
    "ConvergenceWarning": "errors",
    "DivergenceWarning": "errors",
    "FirthClassifier": "estimators.firth",
    "LogisticRegression": "estimators.exact",
    "LogisticRegressionCV": "estimators.cross_validation",
    "Model": "model.model",
    "OffsetScorer": "estimators.scoring",
    "OrdinalLogisticRegression": "estimators.ordinal",
    "SeparationError": "errors",
    "StochasticGDClassifier": "estimators.descent",
    "compare_models": "model.post_estimation.comparison",
    "cost": "estimators.functions",
    "cross_check": "estimators.cross_check",
    "fit": "model.fitting",
    "fit_many": "estimators.grouped",
    "hypothesis": "estimators.functions",
    "load": "model.model",
    "logistic_path": "estimators.path",
    "plot_boundary": "report.plots",
    "plot_calibration": "inference.plots",
    "plot_cost": "report.plots",
    "plot_odds_ratios": "report.plots",
    "plot_path": "report.plots",
    "plot_roc": "inference.plots",
    "scale_features": "estimators.functions",
    "summarize": "estimators.summarize",
}
__all__ = list(_MODULE_BY_NAME)

if TYPE_CHECKING:  # the same names, for type checkers and editors
    from berkson.errors import CollinearityWarning as CollinearityWarning
    from berkson.errors import ColumnRangeError as ColumnRangeError
    from berkson.errors import ConvergenceError as ConvergenceError
    from berkson.errors import ConvergenceWarning as ConvergenceWarning
    from berkson.errors import DivergenceWarning as DivergenceWarning
    from berkson.errors import SeparationError as SeparationError
    from berkson.estimators.conditional import ConditionalLogisticRegression as ConditionalLogisticRegression
    from berkson.estimators.cross_check import cross_check as cross_check
    from berkson.estimators.cross_validation import LogisticRegressionCV as LogisticRegressionCV
    from berkson.estimators.descent import BatchGDClassifier as BatchGDClassifier
    from berkson.estimators.descent import StochasticGDClassifier as StochasticGDClassifier
    from berkson.estimators.exact import LogisticRegression as LogisticRegression
    from berkson.estimators.firth import FirthClassifier as FirthClassifier
    from berkson.estimators.functions import cost as cost
    from berkson.estimators.functions import hypothesis as hypothesis
    from berkson.estimators.functions import scale_features as scale_features
    from berkson.estimators.grouped import fit_many as fit_many
    from berkson.estimators.ordinal import OrdinalLogisticRegression as OrdinalLogisticRegression
    from berkson.estimators.path import logistic_path as logistic_path
    from berkson.estimators.scoring import OffsetScorer as OffsetScorer
    from berkson.estimators.summarize import summarize as summarize
    from berkson.inference.plots import plot_calibration as plot_calibration
    from berkson.inference.plots import plot_roc as plot_roc
    from berkson.model.fitting import fit as fit
    from berkson.model.model import Model as Model
    from berkson.model.model import load as load
    from berkson.model.post_estimation.comparison import compare_models as compare_models
    from berkson.report.plots import plot_boundary as plot_boundary
    from berkson.report.plots import plot_cost as plot_cost
    from berkson.report.plots import plot_odds_ratios as plot_odds_ratios
    from berkson.report.plots import plot_path as plot_path
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'berkson' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"berkson.{_MODULE_BY_NAME[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_BY_NAME})
