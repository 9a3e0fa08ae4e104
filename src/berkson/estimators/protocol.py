"""scikit-learn's estimator protocol. Nothing here imports scikit-learn before scikit-learn itself has called."""

import sys
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from berkson.errors import emit_warning

_ROUTED_METHODS = ("fit", "partial_fit", "predict", "predict_proba", "predict_log_proba", "decision_function", "score")
_ROUTED_METADATA = ("sample_weight", "offset", "classes", "groups", "strata")

_OMIT = "omit it"
_ADVICE = {
    "C": "write alpha=1/C",
    "Cs": "write alphas=, a count or the values of 1/C",
    "L1_wt": "write l1_ratio=",
    "dual": f"{_OMIT}: the method is chosen to suit the problem",
    "eta0": "write learning_rate= with that number",
    "intercept_scaling": f"{_OMIT}: the intercept is never penalized",
    "maxiter": "write max_iter=",
    "multi_class": f"{_OMIT}: three or more classes use softmax (for one-vs-rest, wrap this in OneVsRestClassifier)",
    "n_jobs": "write n_threads=, where None uses every available core",
    "penalty": "write l1_ratio=0 for 'l2', l1_ratio=1 for 'l1', a ratio between for 'elasticnet', or alpha=0 for None",
    "random_state": f"{_OMIT}: the fit gives the same result on every run",
    "solver": f"{_OMIT}: the method is chosen to suit the problem",
    "verbose": f"{_OMIT}: a fit prints nothing, and warns or raises if it does not converge",
}
_ADVICE["method"] = _ADVICE["solver"]
_ADVICE["disp"] = _ADVICE["verbose"]


def _describe_unknown_option(name: str) -> str:
    return f"There is no option {name!r}" + (f"; {_ADVICE[name]}." if name in _ADVICE else ".")


def check_unknown_options(options: dict[str, Any]) -> None:
    """Raise for a constructor's unknown keywords, if any, giving the equivalents of other libraries' options."""
    if options:
        raise TypeError(" ".join(map(_describe_unknown_option, options)))


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class DataConversionWarning(UserWarning):
    """The input was reshaped before use."""


@cache
def _make_joint_class(berkson_class: type, sklearn_class: type) -> type:
    # A class made at run time cannot be pickled by name, so an instance records how to make it again.
    def get_constructor_call(self: Exception) -> Any:
        return make_compatible_exception, (berkson_class, *self.args, sklearn_class.__name__)

    members = {"__module__": __name__, "__reduce__": get_constructor_call}
    return type(berkson_class.__name__, (berkson_class, sklearn_class), members)


def make_compatible_exception(exception_class: type, message: str, sklearn_name: str | None = None) -> Any:
    """Return an exception that is also scikit-learn's class, by default of the same name, if that module is loaded."""
    sklearn_class = getattr(sys.modules.get("sklearn.exceptions"), sklearn_name or exception_class.__name__, None)
    return (_make_joint_class(exception_class, sklearn_class) if sklearn_class else exception_class)(message)


def make_not_fitted_error(estimator: object) -> Exception:
    message = f"This {type(estimator).__name__} is not fitted yet: call fit first."
    return cast(Exception, make_compatible_exception(NotFittedError, message))


def warn_column_vector() -> None:
    message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
    emit_warning(make_compatible_exception(DataConversionWarning, message))


@cache
def _get_parameter_defaults(function: Any) -> dict[str, Any]:
    """Return a method's named parameters, with their defaults."""
    from inspect import signature

    _, *parameters = signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}


class _ConstructorSignature:
    """A class's signature, without the `**unknown_options` that catches other libraries' options."""

    def __get__(self, estimator: object, owner: type) -> Any:
        from inspect import Signature, signature

        constructor = owner.__init__  # type: ignore[misc]
        return Signature([signature(constructor).parameters[name] for name in _get_parameter_defaults(constructor)])


class _RequestSetter:
    """`set_fit_request` and the like, each present only on estimators that have the method."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.method = name.removeprefix("set_").removesuffix("_request")

    def __get__(self, estimator: "Estimator | None", owner: type) -> Any:
        if not hasattr(owner, self.method):
            raise AttributeError(f"{owner.__name__} has no method {self.method}")
        return self if estimator is None else partial(estimator._request_metadata, self.method)


class Estimator:
    """The base of every estimator. A subclass's constructor only stores each parameter under its own name."""

    _accepts_sparse: ClassVar[bool] = True
    _accepts_multiclass: ClassVar[bool] = True
    _estimator_type: ClassVar[str] = "classifier"
    __signature__ = _ConstructorSignature()

    if TYPE_CHECKING:
        _metadata_request: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name. None of them is an estimator, so `deep` has no effect.

        Returns
        -------
        dict
        """
        return {name: getattr(self, name) for name in _get_parameter_defaults(type(self).__init__)}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters by name. If any name is unknown, none is set.

        Returns
        -------
        self
        """
        defaults = _get_parameter_defaults(type(self).__init__)
        for name in params:
            if name not in defaults:
                hint = f"The parameters of {type(self).__name__} are {', '.join(defaults)}."
                raise ValueError(f"{_describe_unknown_option(name)} {hint}")
        vars(self).update(params)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release gets the default of each parameter added since."""
        vars(self).update(type(self).__init__.__kwdefaults__ or {}, **state)

    def __repr__(self) -> str:
        defaults = _get_parameter_defaults(type(self).__init__)
        reprs = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{name}={text}" for name, text in reprs.items() if text != repr(defaults[name])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str | None:
        """Return scikit-learn's notebook diagram if that library is loaded. None makes the notebook show the text."""
        sklearn = sys.modules.get("sklearn")
        if sklearn is None or sklearn.get_config()["display"] != "diagram":
            return None
        from sklearn.utils import estimator_html_repr

        return str(estimator_html_repr(self))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type=self._estimator_type,
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(multi_class=self._accepts_multiclass),
            input_tags=InputTags(sparse=self._accepts_sparse),
        )

    def get_metadata_routing(self) -> Any:
        """Return which of `sample_weight` and `offset` a pipeline or search should pass to each method."""
        from sklearn.base import clone
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):
            return clone(self._metadata_request, safe=False)
        request = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED_METHODS:
            for name in self._list_metadata(method):
                getattr(request, method).add_request(param=name, alias=True if name == "groups" else None)
        return request

    def _list_metadata(self, method: str) -> list[str]:
        function = getattr(type(self), method, None)
        return [name for name in _ROUTED_METADATA if function and name in _get_parameter_defaults(function)]

    def _request_metadata(self, method: str, /, **aliases: bool | str | None) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "Metadata routing is disabled: call sklearn.set_config(enable_metadata_routing=True) first."
            )
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in self._list_metadata(method):
                raise TypeError(f"{type(self).__name__}.{method} takes no metadata named {name!r}.")
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request  # scikit-learn's clone copies the attribute of this name
        return self

    set_fit_request = _RequestSetter()
    set_partial_fit_request = _RequestSetter()
    set_predict_request = _RequestSetter()
    set_predict_proba_request = _RequestSetter()
    set_predict_log_proba_request = _RequestSetter()
    set_decision_function_request = _RequestSetter()
    set_score_request = _RequestSetter()
