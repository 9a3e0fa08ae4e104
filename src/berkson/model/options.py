"""The options of `fit` and `berkson fit`, and their validation.

A new option needs a field here, a keyword in `fitting.fit` and a line in `cli/arguments.py`; a test checks that the
three agree.
"""

import math
from collections.abc import Callable, Collection, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from berkson.encoding.roles import ColumnOptions
from berkson.errors import format_option
from berkson.io.options import NaValues, ReadOptions
from berkson.model.bounds import BoundsOption, parse_bounds

MissingPolicy = Literal["drop", "impute", "error"]
Method = Literal["newton", "batch", "sgd"]
IntervalMethod = Literal["wald", "profile"]
LossName = Literal["log", "brier"]


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as keywords of `Model`'s methods."""

    encoding: str
    decimal: str | None
    header: bool | None
    na_values: NaValues | None
    sheet: str | int | None
    progress: bool


@dataclass(frozen=True, kw_only=True)
class FitOptions(ReadOptions, ColumnOptions):
    """Validated options. `fit` documents each field."""

    formula: str | None = None
    positive: object = None
    missing: MissingPolicy = "drop"
    holdout: float | None = None
    seed: int = 0
    threshold: float = 0.5
    alpha: float | Literal["cv"] | None = None
    l1_ratio: float = 0.0
    bounds: BoundsOption = None
    firth: bool = False
    scale: bool = True
    robust: bool = False
    confidence_level: float = 0.95
    interval: IntervalMethod = "wald"
    marginal_effects: bool = False
    method: Method = "newton"
    learning_rate: float | Literal["auto"] = "auto"
    iterations: int | None = None
    loss: LossName = "log"
    shuffle: bool = True
    stream: bool | None = None
    n_threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ordered is None or isinstance(self.ordered, np.bool_):
            object.__setattr__(self, "ordered", bool(self.ordered))
        for name in _CONSTRAINTS:
            check_option(name, getattr(self, name))
        self._check_combinations()

    @property
    def is_gradient_descent(self) -> bool:
        return self.method != "newton"

    @property
    def has_survey_design(self) -> bool:
        return self.survey_strata is not None or self.population_size is not None

    @property
    def allows_proportions(self) -> bool:
        """Proportions vary less than 0/1 outcomes, so only sandwich standard errors are valid for them."""
        is_binomial = self.ordered is False and self.strata is None and self.trials is None
        return is_binomial and bool(self.robust or (self.cluster and self.alpha != "cv") or self.has_survey_design)

    def _check_combinations(self) -> None:
        # A field in braces is an option's name, or "name=value".
        is_descent, is_ordered = self.is_gradient_descent, self.ordered is not False
        conflicts = {
            "{formula} names the target: omit {target}": self.formula is not None and self.target is not None,
            "{l1_ratio} needs a penalty: give {alpha} too": self.l1_ratio and not self.alpha,
            "{l1_ratio} and {alpha=cv} need {method=newton}": is_descent and (self.l1_ratio or self.alpha == "cv"),
            "{learning_rate} and {iterations} need {method=batch} or {method=sgd}": not is_descent
            and (self.learning_rate != "auto" or self.iterations is not None),
            "{firth} is a penalty itself: omit {alpha} and {method}": self.firth
            and (self.alpha is not None or is_descent),
            "{robust} and {cluster} cannot be combined with a penalty, {firth} or gradient descent": (
                (self.robust or (self.cluster and self.alpha != "cv")) and (self.alpha or self.firth or is_descent)
            ),
            "{survey_strata} and {population_size} cannot be combined with a penalty, gradient descent or {counts}": (
                self.has_survey_design and (self.alpha or is_descent or self.counts)
            ),
            "{interval=profile} needs an unpenalized fit by Newton's method": self.interval == "profile"
            and (self.alpha or is_descent),
            "{interval=profile} rests on the likelihood: omit {robust}, {cluster}, {weights} and any survey design": (
                self.interval == "profile" and (self.robust or self.cluster or self.weights or self.has_survey_design)
            ),
            "{ordered} and {strata} are different models: omit one": is_ordered and self.strata is not None,
            "{ordered} and {strata} need {method=newton}, without {firth}": (is_ordered or self.strata is not None)
            and (is_descent or self.firth),
            "{ordered} sets the order of the classes: omit {positive}": is_ordered and self.positive is not None,
            "{strata} cannot be combined with {survey_strata} or {population_size}; use {weights} and {cluster}": (
                self.strata is not None and self.has_survey_design
            ),
            "{trials} counts the events of a binary outcome: omit {ordered} and {strata}": self.trials is not None
            and (is_ordered or self.strata is not None),
            "{bounds} needs {method=newton}, without {firth} or {interval=profile}": parse_bounds(self.bounds)
            and (is_descent or self.firth or self.interval == "profile"),
            "{loss=brier} needs {method=sgd}": self.loss == "brier" and self.method != "sgd",
        }
        for template in filter(conflicts.get, conflicts):
            raise ValueError(template.format_map(_OptionNames()))


class _OptionNames(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return format_option(*key.split("="))


def _is_in_range(value: Any, lower: float, upper: float = math.inf) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and lower <= float(value) <= upper


def _is_integer(value: Any, lower: int) -> bool:
    return isinstance(value, Integral) and int(value) >= lower


def _is_class_order(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, Collection) and not isinstance(value, AbstractSet | Mapping))


def _make_choice_constraint(literal: Any) -> tuple[str, Callable[[Any], bool]]:
    return f"one of {', '.join(get_args(literal))}", get_args(literal).__contains__


# For each option: a description of its valid values, and their predicate.
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "formula": ("a string, such as 'y ~ a + b'", lambda value: isinstance(value, str | None)),
    "ordered": ("True, False or a list of the classes", _is_class_order),
    "missing": _make_choice_constraint(MissingPolicy),
    "method": _make_choice_constraint(Method),
    "loss": _make_choice_constraint(LossName),
    "interval": _make_choice_constraint(IntervalMethod),
    "confidence_level": ("between 0 and 1, such as 0.95", lambda value: _is_in_range(value, 0) and 0 < value < 1),
    "threshold": ("a probability, from 0 to 1", lambda value: _is_in_range(value, 0, 1)),
    "alpha": ("0 or more, or 'cv'", lambda value: value in (None, "cv") or _is_in_range(value, 0)),
    "l1_ratio": ("from 0 to 1", lambda value: _is_in_range(value, 0, 1)),
    "holdout": ("between 0 and 1", lambda value: value is None or (_is_in_range(value, 0) and value < 1)),
    "seed": ("an integer, 0 or more", lambda value: _is_integer(value, 0)),
    "learning_rate": ("above 0, or 'auto'", lambda value: value == "auto" or (_is_in_range(value, 0) and value > 0)),
    "iterations": ("an integer, 1 or more", lambda value: value is None or _is_integer(value, 1)),
    "stream": ("True, False or None", lambda value: value in (True, False, None)),
}


def check_option(name: str, value: object) -> None:
    """Raise ValueError unless `value` is valid for the option `name`."""
    description, is_valid = _CONSTRAINTS[name]
    if not is_valid(value):
        raise ValueError(f"{format_option(name)} must be {description}, not {value!r}")
