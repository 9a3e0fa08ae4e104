"""Translates a model to one SELECT statement, as a chain of common table expressions (stages)."""

from collections.abc import Mapping, Sequence

from berkson.encoding.expressions import (
    CategoricalInput,
    Expression,
    NumericInput,
    Piecewise,
    walk_expression,
)
from berkson.encoding.scorer import Graph, Scorer, Summand, build_cumulative_link, build_graph, get_output_names
from berkson.export.sql_dialects import Dialect, find_dialect, translate_statement
from berkson.export.translation import (
    assign_variables,
    format_expression,
    format_operation,
    get_codes_by_number,
    get_codes_by_text,
    list_temporaries,
)
from berkson.io.values import Value, get_missing_keys, get_missing_numbers
from berkson.kernels import extension

_MAX_SUMMANDS = 30  # in one pair of parentheses: engines reject an expression tree about 1,000 deep
_MAX_COMPARED = 8  # in one maximum, which compares every pair
_MAX_SELECTED_COLUMNS = 1600  # PostgreSQL allows 1,664, and SQLite 2,000
# Below -708, exp() leaves the normal range, and some engines treat underflow as an error.
_EXP = "CASE WHEN {0} < -708 THEN 0 ELSE exp({0}) END"
# Outside its domain each gives NULL, where an engine might raise an error. Above 709.78, exp() overflows.
_OPERATOR_TEMPLATES = {
    "/": "1e0 * {0} / nullif({1}, 0)",
    "log": "CASE WHEN {0} > 0 THEN ln({0}) END",
    "exp": "CASE WHEN {0} < -708 THEN 0 WHEN {0} < 709.78 THEN exp({0}) END",
    "pow": "CASE WHEN {0} = 0 AND {1} >= 0 THEN power({0}, {1}) WHEN {0} > 0 THEN "
    "CASE WHEN {1} * ln({0}) < -708 THEN 0 WHEN {1} * ln({0}) < 709.78 THEN power({0}, {1}) END END",
}

_Stages = list[list[str]]  # the select list of each stage


def generate_sql(scorer: Scorer, table: str, keep: Sequence[str], dialect_name: str | None) -> str:
    dialect = find_dialect(dialect_name)
    graph, output_names = build_graph(scorer), get_output_names(scorer, keep)
    variables = assign_variables(graph, "v{}", "c{}")
    columns, inputs = _translate_inputs(graph, variables, scorer.encoder.is_sparse, dialect)
    raw_predictions = []
    for output, intercept in enumerate(scorer.raw_intercept):
        summands = [_translate_summand(summand, output, variables) for summand in graph.summands]
        raw_predictions.append(f"{_format_sum([_cast_to_double(_format_double(intercept)), *summands])} AS s{output}")
    translate_link = {
        extension.BinomialLoss: _translate_sigmoid,
        extension.MultinomialLoss: _translate_softmax,
        extension.OrdinalLoss: _translate_cumulative,
        extension.ConditionalLoss: _translate_choice,
    }
    link_stages, outputs = translate_link[type(scorer.loss)](scorer)

    # A product can overflow, and an infinite raw prediction would pass for a probability of 0 or 1.
    names = [f"s{output}" for output in range(len(raw_predictions))]
    zero = f"CASE WHEN {_format_sum([f'abs({name})' for name in names])} < 1e308 THEN 0 END"
    finite_predictions = [
        [*names, f"{zero} AS zero_if_finite"],
        [f"{name} + zero_if_finite AS {name}" for name in names],
    ]

    aliases = [f"k{index}" for index in range(len(keep))]
    kept_columns = [f"source.{_quote_name(name)} AS {alias}" for name, alias in zip(keep, aliases, strict=True)]
    later_stages = inputs, *_translate_temporaries(graph, variables), raw_predictions, *finite_predictions, *link_stages
    carried = aliases
    if strata := scorer.encoder.strata:
        kept_columns, carried = [*kept_columns, f"source.{_quote_name(strata)} AS stratum"], [*aliases, "stratum"]
    stages = [kept_columns + columns, *(carried + stage for stage in later_stages)]
    source, definitions = ".".join(map(_quote_name, table.split("."))) + " AS source", []
    for index, stage in enumerate(stages, 1):
        definitions.append(f"berkson_{index} AS (\n{_format_select(stage, source)}{dialect.stage_suffix}\n)")
        source = f"berkson_{index}"
    final = [f"{output} AS {_quote_name(name)}" for output, name in zip(aliases + outputs, output_names, strict=True)]
    header = "-- Scores a berkson model. A row that cannot be scored gets NULLs.\n"
    statement = f"WITH {', '.join(definitions)}\n{_format_select(final, source)}"
    return f"{header}{translate_statement(statement, dialect)};\n"


def _translate_inputs(graph: Graph, variables: Mapping[Expression, str], is_sparse: bool, dialect: Dialect) -> _Stages:
    """Return the stage that reads the columns and their text, and the stage that converts them."""
    columns, inputs = [], []
    has_text_columns = 2 * (len(graph.numeric_inputs) + len(graph.categorical_inputs)) <= _MAX_SELECTED_COLUMNS
    for index, numeric in enumerate(graph.numeric_inputs):
        column = f"source.{_quote_name(numeric.name)}"
        columns.append(f"{column} AS x{index}")
        text = f"lower({dialect.trim_template.format(column if has_text_columns else f'x{index}')})"
        if has_text_columns:  # the number test reads the text many times
            columns.append(f"{text} AS n{index}")
            text = f"n{index}"
        inputs.append(f"{_translate_numeric(f'x{index}', text, numeric, is_sparse, dialect)} AS {variables[numeric]}")
    for index, node in enumerate(graph.categorical_inputs):
        trimmed = dialect.trim_template.format(f"source.{_quote_name(node.name)}")
        columns += [f"{trimmed} AS y{index}", f"{_normalize_text(f'lower({trimmed})')} AS t{index}"]
        inputs.append(f"{_translate_categorical(f'y{index}', f't{index}', node, dialect)} AS {variables[node]}")
    return [columns, inputs]


def _translate_temporaries(graph: Graph, variables: Mapping[Expression, str]) -> _Stages:
    """Return the stages that define the temporaries, each one stage after the last that it depends on."""
    stage_counts: dict[Expression, int] = dict.fromkeys([*graph.numeric_inputs, *graph.categorical_inputs], 0)
    definitions = {}
    for step in list_temporaries(graph):
        stage_counts[step] = 1 + max(stage_counts.get(node, 0) for node in walk_expression(step))
        if isinstance(step, Piecewise):
            value = _translate_piecewise(step, format_expression(step.operand, variables, _format_double))
        else:
            value = format_operation(step, _OPERATOR_TEMPLATES, variables, _format_double)
        definitions[step] = f"{value} AS {variables[step]}"
    return [
        [variables[node] for node, count in stage_counts.items() if count < stage]
        + [definition for step, definition in definitions.items() if stage_counts[step] == stage]
        for stage in range(1, max(stage_counts.values(), default=0) + 1)
    ]


def _translate_piecewise(node: Piecewise, x: str) -> str:
    conditions = [*(f"{x} < {_format_double(value)}" for value in node.breaks), f"{x} IS NOT NULL"]
    cases = []
    for condition, origin, piece in zip(conditions, node.origins, node.pieces, strict=True):
        distance = f"({x} - {_format_double(origin)})" if origin else x
        *lower_terms, polynomial = list(map(_format_double, piece)) or ["NULL"]
        for coefficient in reversed(lower_terms):
            polynomial = f"({coefficient} + {distance} * {polynomial})"
        cases.append(f"\n      WHEN {condition} THEN {polynomial}")
    return f"CASE{''.join(cases)}\n    END"


def _translate_summand(summand: Summand, output: int, variables: Mapping[Expression, str]) -> str:
    coef, factor, code = summand
    text = _format_double(coef[output, 0])
    if code is not None:
        cases = " ".join(f"WHEN {index} THEN {_format_double(value)}" for index, value in enumerate(coef[output]))
        text = f"CASE {format_expression(code, variables, _format_double)} {cases} END"
    return text if factor is None else f"{text} * {format_expression(factor, variables, _format_double)}"


def _translate_sigmoid(scorer: Scorer) -> tuple[_Stages, list[str]]:
    """Return the stages that follow the raw prediction s0, and the output expressions."""
    stages = [
        ["s0", f"{_EXP.format('-abs(s0)')} AS odds"],
        ["CASE WHEN s0 >= 0 THEN 1 ELSE odds END / (1e0 + odds) AS p"],
    ]
    return stages, _format_binary_outputs(scorer)


def _translate_choice(scorer: Scorer) -> tuple[_Stages, list[str]]:
    """A softmax over the rows of each stratum."""
    stages = [
        ["CASE WHEN stratum IS NOT NULL THEN s0 - max(s0) OVER (PARTITION BY stratum) END AS logit"],
        [f"{_EXP.format('logit')} AS odds"],
        ["odds / sum(odds) OVER (PARTITION BY stratum) AS p"],
    ]
    return stages, _format_binary_outputs(scorer)


def _format_binary_outputs(scorer: Scorer) -> list[str]:
    other, event = map(_format_label, scorer.encoder.target.levels)
    threshold = _format_double(scorer.threshold)
    return ["p", f"CASE WHEN p >= {threshold} THEN {event} WHEN p < {threshold} THEN {other} END"]


def _translate_cumulative(scorer: Scorer) -> tuple[_Stages, list[str]]:
    link, classes = build_cumulative_link(scorer), scorer.encoder.target.levels
    assert link is not None
    logits, names = [f"s{index}" for index in range(len(link.shifts))], [f"p{index}" for index in range(len(classes))]
    products = [[_format_double(factor)] for factor in link.factors]
    for k, logit in enumerate(logits):
        products[k].append(f"CASE WHEN {logit} >= 0 THEN e{k} ELSE 1e0 END / (1e0 + e{k})")
        products[k + 1].append(f"CASE WHEN {logit} >= 0 THEN 1e0 ELSE e{k} END / (1e0 + e{k})")
    maximum_stages, argmax = _translate_argmax(names, classes)
    stages = [
        ["s0 AS raw_prediction"],
        [f"raw_prediction + {_format_double(shift)} AS s{k}" for k, shift in enumerate(link.shifts)],
        [*logits, *(f"{_EXP.format(f'-abs({logit})')} AS e{k}" for k, logit in enumerate(logits))],
        [f"{' * '.join(factors)} AS {name}" for factors, name in zip(products, names, strict=True)],
        *maximum_stages,
    ]
    return stages, ["best", argmax, *names]


def _format_maximum(names: list[str]) -> str:
    """No function for it has a portable name."""
    cases = " ".join(
        f"WHEN {' AND '.join(f'{name} >= {other}' for other in names[index + 1 :])} THEN {name}"
        for index, name in enumerate(names[:-1])
    )
    return f"CASE {cases} ELSE {names[-1]} END" if cases else names[0]


def _translate_argmax(names: list[str], classes: list[Value]) -> tuple[_Stages, str]:
    """Return the stages that keep `names` and add their maximum as `best`, and the class that has that maximum."""
    stages: _Stages = []
    candidates = names
    while len(candidates) > _MAX_COMPARED:
        groups = [candidates[start : start + _MAX_COMPARED] for start in range(0, len(candidates), _MAX_COMPARED)]
        candidates = [f"m{len(stages)}_{index}" for index in range(len(groups))]
        maxima = [f"{_format_maximum(group)} AS {name}" for group, name in zip(groups, candidates, strict=True)]
        stages.append([*names, *maxima])
    cases = " ".join(f"WHEN {name} THEN {_format_label(label)}" for name, label in zip(names, classes, strict=True))
    return [*stages, [*names, f"{_format_maximum(candidates)} AS best"]], f"CASE best {cases} END"


def _translate_softmax(scorer: Scorer) -> tuple[_Stages, list[str]]:
    classes = scorer.encoder.target.levels
    logits, exponentials = ([f"{prefix}{index}" for index in range(len(classes))] for prefix in "se")
    maximum_stages, argmax = _translate_argmax(logits, classes)
    definitions = [f"{_EXP.format(f'{logit} - best')} AS e{index}" for index, logit in enumerate(logits)]
    stages = [
        *maximum_stages,
        [*definitions, f"{argmax} AS label"],
        [*exponentials, "label", f"{_format_sum(exponentials)} AS total"],
    ]
    return stages, ["1e0 / total", "label", *(f"{name} / total" for name in exponentials)]


def _format_select(expressions: list[str], source: str) -> str:
    return "  SELECT\n    " + ",\n    ".join(expressions or ["1 AS unused"]) + f"\n  FROM {source}"


def _format_sum(summands: list[str]) -> str:
    while len(summands) > _MAX_SUMMANDS:
        starts = range(0, len(summands), _MAX_SUMMANDS)
        summands = [f"({_format_sum(summands[start : start + _MAX_SUMMANDS])})" for start in starts]
    return "\n      + ".join(summands)


def _normalize_text(lowercase: str) -> str:
    return f"coalesce(rtrim({lowercase}, '.'), '')"


def _cast_to_double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def _translate_numeric(column: str, text: str, node: NumericInput, null_is_zero: bool, dialect: Dialect) -> str:
    """Some engines cast any text to a number and others raise an error, so `text` is tested first."""
    number = _cast_to_double(column)
    if codes := ", ".join(map(_format_double, get_missing_numbers(node.na_values))):
        fill = "NULL" if node.fill_value is None else _format_double(node.fill_value)
        number = f"CASE WHEN {number} IN ({codes}) THEN {fill} ELSE {number} END"
    cases = f"WHEN {dialect.format_number_test(text)} THEN {number}"
    if node.fill_value is not None:
        missing = ", ".join(map(_quote_string, sorted(get_missing_keys(node.na_values) | {"nan"})))
        cases += f" WHEN {_normalize_text(text)} IN ({missing}) THEN {_format_double(node.fill_value)}"
    elif null_is_zero:
        cases += f" WHEN {column} IS NULL THEN 0"
    return f"CASE {cases} END"


def _translate_categorical(trimmed: str, text: str, node: CategoricalInput, dialect: Dialect) -> str:
    cases = "".join(f"\n      WHEN {_quote_string(key)} THEN {code}" for key, code in get_codes_by_text(node).items())
    numbers = " ".join(f"WHEN {_format_double(key)} THEN {code}" for key, code in get_codes_by_number(node).items())
    if numbers:
        lookup = f"CASE {_cast_to_double(text)} {numbers} END"
        cases += f"\n      ELSE CASE WHEN {dialect.format_number_test(text)} THEN {lookup} END"
    code = f"CASE {text}{cases}\n    END" if cases else "NULL"
    exact_cases = "".join(f"\n      WHEN {_quote_string(key)} THEN {code}" for key, code in node.exact_code_of.items())
    return f"CASE {trimmed}{exact_cases}\n      ELSE {code} END" if exact_cases else code


def _format_double(value: float) -> str:
    text = repr(float(value))
    return text if "e" in text else text + "e0"  # without an exponent, DuckDB would parse a DECIMAL


def _format_label(label: Value) -> str:
    return _quote_string(label) if isinstance(label, str) else str(label).upper()


def _quote_string(text: str, quote: str = "'") -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot represent {text!r}, which contains a NUL character")
    return quote + text.replace(quote, quote * 2) + quote


def _quote_name(name: str) -> str:
    return _quote_string(name, '"')
