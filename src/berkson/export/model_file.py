"""Model files: versioned JSON, described in docs/model-files.md. Every released version must remain loadable."""

import json
import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from berkson import __version__
from berkson.encoding.algebra import serialize_expression
from berkson.encoding.encoder import Encoder
from berkson.encoding.scorer import Scorer
from berkson.encoding.terms import NumericFeature, ProductTerm, serialize_na_values
from berkson.export.term_records import (
    TermReader,
    check_field,
    deserialize_categorical,
    deserialize_floats,
    get_field,
    is_list_of,
    serialize_inputs,
)
from berkson.io.atomic_write import Path

FORMAT = "berkson-model"
VERSION = 2

# The keys that version 2 added, with the values that they have in every version 1 model.
_VERSION_2_DEFAULTS: dict[str, Any] = {
    "loss": None,
    "formula": None,
    "inputs": [],
    "has_intercept": True,
    "formula_offset": None,
}
_MAX_DETAILS_DEPTH = 20  # of the nested values under "fit" and "summary"


def serialize_model(scorer: Scorer, details: Mapping[str, Any], statistics: Mapping[str, Any] | None) -> str:
    encoder, target = scorer.encoder, scorer.encoder.target
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "target": {"name": target.name, "classes": target.levels, "match_case": bool(target.exact_code_of)}
        | serialize_na_values(target),
        "loss": _serialize_loss(scorer),
        "formula": encoder.formula,
        "inputs": serialize_inputs(encoder),
        "features": [term.serialize_term() for term in encoder.features],
        "has_intercept": encoder.has_intercept,
        "formula_offset": None if encoder.formula_offset is None else serialize_expression(encoder.formula_offset),
        "sparse": encoder.is_sparse,
        "offset": encoder.offset,
        "weights": encoder.weights,
        "weights_are": encoder.weight_type,
        "coef": scorer.coef.tolist(),
        "intercept": scorer.intercept.tolist(),
        "threshold": scorer.threshold,
        "fit": details,
        "summary": statistics,
    }
    # One line for each key: `indent` would put each number on its own line, and disable json's C encoder.
    encode = json.JSONEncoder(allow_nan=False).encode
    lines = [f"  {encode(key)}: {encode(value)}" for key, value in document.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _serialize_loss(scorer: Scorer) -> dict[str, Any]:
    """Return the name of the inverse link, with any parameters of its own."""
    if scorer.encoder.strata:
        return {"name": "conditional", "strata": scorer.encoder.strata}
    if scorer.encoder.is_ordered:
        return {"name": "ordinal"}
    if scorer.encoder.has_soft_labels:
        return {"name": "binomial", "soft_labels": True}
    return {"name": "binomial" if len(scorer.encoder.target.levels) == 2 else "multinomial"}


def read_model_file(path: Path) -> bytes:
    with open(path, "rb") as file:
        start = file.read(4096)
        # A data file passed as the model may be very large, so check the start before reading the rest.
        return start + file.read() if b"{" in start else b""


def deserialize_model(content: bytes | str, path: Path) -> tuple[Scorer, dict[str, Any], dict[str, Any] | None]:
    """Return the scorer, the details and the statistics. `path` names the source of `content` in messages."""
    try:
        document = json.loads(content) if content else None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a berkson model: it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a berkson model; saving a fitted model writes one")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} is a version {version} model, from a newer berkson; this one ({__version__}) opens "
            f"up to version {VERSION}. Upgrade berkson to open it"
        )
    try:
        check_field(type(version) is int and version >= 1, "version")
        if version == 1:
            document |= _VERSION_2_DEFAULTS
        for key in _VERSION_2_DEFAULTS:
            check_field(key in document, key)
        for key in ("fit", "summary"):
            _check_json_values(document.get(key), key)
        details = get_field(document, "fit", dict)
        for key in ("notes", "aliased"):
            check_field(is_list_of(details.get(key, []), str), key)
        check_field(isinstance(details.get("fallback"), str | None), "fallback")
        scorer = _deserialize_scorer(document)
        check_field(
            details.get("method") != "firth" or (len(scorer.intercept) == 1 and not scorer.encoder.strata), "fit"
        )
        return scorer, details, get_field(document, "summary", dict | None)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _check_json_values(value: object, key: str) -> None:
    """Check that `value` can be copied and saved again: its depth is bounded, and its numbers are finite."""
    level: list[Any] = [value]
    for _ in range(_MAX_DETAILS_DEPTH):
        check_field(all(map(math.isfinite, [item for item in level if type(item) is float])), key)
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (list, dict)]
        if not (level := list(chain.from_iterable(containers))):
            return
    check_field(False, key)


def _deserialize_scorer(document: dict[str, Any]) -> Scorer:
    target_record = get_field(document, "target", dict)
    target = deserialize_categorical(target_record, "classes", None)
    reader = TermReader(get_field(document, "inputs", list))
    features = reader.read_terms(get_field(document, "features", list))
    formula, formula_offset = get_field(document, "formula", str | None), document["formula_offset"]
    is_plain = formula_offset is None and not any(isinstance(term, ProductTerm) for term in features)
    check_field(formula or (features and is_plain), "features")
    is_sparse = get_field(document, "sparse", bool)
    if is_sparse:
        check_field(not formula and all(isinstance(term, NumericFeature) for term in features), "sparse")
    offset, weights, weight_type = (
        get_field(document, key, str | None) for key in ("offset", "weights", "weights_are")
    )
    loss = get_field(document, "loss", dict | None) or {}
    encoder = Encoder(
        target,
        features,
        offset,
        weights,
        weight_type,
        is_sparse,
        formula=formula,
        has_intercept=get_field(document, "has_intercept", bool),
        formula_offset=None if formula_offset is None else reader.read_expression(formula_offset),
        is_ordered=loss.get("name") == "ordinal",
        strata=get_field(loss, "strata", str) if "strata" in loss else None,
        has_soft_labels="soft_labels" in loss and len(target.levels) == 2,
    )
    check_field(not encoder.strata or (len(target.levels) == 2 and not encoder.has_intercept and not is_sparse), "loss")
    raw_output_count, extra_count = encoder.loss.raw_output_count, encoder.loss.extra_parameter_count
    rows = get_field(document, "coef", list)
    check_field(len(rows) == raw_output_count, "coef")
    # Counted without listing the names: a small damaged file can define any number of columns.
    column_count = sum(term.count_columns() for term in features)
    coef = np.array([deserialize_floats(row, column_count, "coef") for row in rows])
    threshold = get_field(document, "threshold", float | int)
    check_field(0 <= threshold <= 1, "threshold")
    intercept = deserialize_floats(document.get("intercept"), raw_output_count + extra_count, "intercept")
    check_field(not extra_count or (np.diff(intercept) < 0).all(), "intercept")
    check_field(encoder.has_intercept or not intercept.any(), "intercept")
    scorer = Scorer(encoder, coef, intercept, float(threshold))
    check_field(document["loss"] in (None, _serialize_loss(scorer)), "loss")
    return scorer
