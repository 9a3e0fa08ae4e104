"""Translates a model to one C99 file that needs only the standard library."""

import string
from collections.abc import Iterable, Mapping
from itertools import accumulate

from berkson.encoding.expressions import Expression, NumericInput, Operation, Piecewise
from berkson.encoding.scorer import Scorer, build_cumulative_link, build_graph
from berkson.export.translation import (
    assign_variables,
    format_expression,
    format_float,
    format_operation,
    get_codes_by_number,
    get_codes_by_text,
    get_na_values,
    list_temporaries,
)
from berkson.io.values import format_value, get_missing_numbers

# Excludes "?", which could begin a trigraph.
_UNESCAPED_BYTES = frozenset((string.ascii_letters + string.digits + " !#%&'()+,-.:;<=>[]^_{|}~").encode())

_MAX_UNROLLED_OUTPUTS = 16
_OPERATOR_TEMPLATES = {"pow": "{0} >= 0 && !isnan({1}) ? pow({0}, {1}) : NAN", "log": "log({0})", "exp": "exp({0})"}

_PIECEWISE_FUNCTION = """
/* Each piece has `width` coefficients of a polynomial in x - origin. All but the first start at the origin. */
static double evaluate_piecewise(double x, int count, int width, const double *origins, const double *pieces) {
    int index = 0;
    double total = 0;
    while (index + 1 < count && x >= origins[index + 1]) index++;
    for (int k = width - 1; k >= 0; k--) total = total * (x - origins[index]) + pieces[index * width + k];
    return total;
}
"""

_TEMPLATE = string.Template("""\
/* Scores a berkson model. Link with -lm.
 *
 *     int berkson_predict(const double *numbers, const char *const *levels, double *probabilities);
 *
 * numbers        in the order of berkson_number_names; NAN is missing
 * levels         UTF-8 text, in the order of berkson_category_names; NULL is missing
 * probabilities  receives one for each of berkson_classes
 *
 * Returns the index of the predicted class, or -1 if the row cannot be scored. Each list of names ends with NULL.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "Compile this file without fast math, which assumes that there is no NaN to mark a missing value."
#endif

/* Marks an undefined entry of a table. The Windows SDK does not allow NAN in a static initializer. */
#define UNDEFINED INFINITY

enum { N_CATEGORIES = $category_count, N_LINEAR = $linear_count, N_OUTPUTS = $output_count, N_CLASSES = $class_count };

const char *const berkson_number_names[] = {$number_names};
const char *const berkson_category_names[] = {$category_names};
const char *const berkson_classes[] = {$classes};

static const double threshold = $threshold;
static const double intercepts[N_OUTPUTS] = {$intercepts};

/* Each table ends with an unused entry, because C has no empty arrays. */
static const double missing_numbers[] = {$missing_numbers};
static const double fill_values[] = {$fill_values};
static const struct { int input; double coef[N_OUTPUTS]; } linear_summands[] = {$linear_summands
    {0, {0}}};
static const double coefs[][N_OUTPUTS] = {$coefs
    {0}};
/* Level codes by normalized text, sorted within each category, and by numeric value. */
static const struct { const char *text; int code; } text_levels[] = {$text_levels
    {"", 0}};
static const struct { double value; int code; } numeric_levels[] = {$numeric_levels
    {0, 0}};
/* Levels that match only as written, which are tried first. */
static const struct { const char *text; int code; } exact_levels[] = {$exact_levels
    {"", 0}};
static const int exact_starts[] = {$exact_starts};
static const int text_starts[] = {$text_starts};
static const int numeric_starts[] = {$numeric_starts};

static int compare_lowercase(const char *text, size_t length, const char *level) {
    for (size_t i = 0; i < length; i++) {
        int byte = (unsigned char)text[i];
        if (byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
        if (byte != (unsigned char)level[i]) return byte - (unsigned char)level[i];
    }
    return -(level[length] != 0);
}

/* Returns the level's code, or -1. */
static int find_level(int category, const char *text) {
    static const char whitespace[] = " \\t\\n\\r\\f\\v";
    text = text ? text + strspn(text, whitespace) : "";
    size_t length = strlen(text);
    while (length && strchr(whitespace, text[length - 1])) length--;
    for (int i = exact_starts[category]; i < exact_starts[category + 1]; i++)
        if (!strncmp(text, exact_levels[i].text, length) && !exact_levels[i].text[length]) return exact_levels[i].code;
    while (length && text[length - 1] == '.') length--;

    for (int low = text_starts[category], high = text_starts[category + 1]; low < high;) {
        int middle = low + (high - low) / 2, order = compare_lowercase(text, length, text_levels[middle].text);
        if (order == 0) return text_levels[middle].code;
        if (order < 0) high = middle;
        else low = middle + 1;
    }
    char *end;
    double value = strtod(text, &end);
    if (length && end >= text + length && strspn(text, "+-.eE0123456789") >= length)
        for (int i = numeric_starts[category]; i < numeric_starts[category + 1]; i++)
            if (numeric_levels[i].value == value) return numeric_levels[i].code;
    return -1;
}

static inline double read_number(const double *numbers, int index) {
    double value = numbers[index];
    for (int i = 0; i + 1 < (int)(sizeof missing_numbers / sizeof *missing_numbers); i++)
        if (value == missing_numbers[i]) value = NAN;
    if (isfinite(value)) return value;
    return isnan(value) && isfinite(fill_values[index]) ? fill_values[index] : NAN;
}
$functions
static inline void add_summand(double *raw_predictions, const double *coef, double factor) {
$additions}

int berkson_predict(const double *numbers, const char *const *levels, double *probabilities) {
    double logits[N_CLASSES] = {0}, total = 0;
    double *raw_predictions = logits + (N_CLASSES - N_OUTPUTS); /* of two classes, the first has logit 0 */
    int codes[N_CATEGORIES + 1], best = 0;
    (void)coefs; /* unused if every summand is linear */
    for (int k = 0; k < N_CLASSES; k++) probabilities[k] = NAN;
    for (int j = 0; j < N_CATEGORIES; j++)
        if ((codes[j] = find_level(j, levels[j])) < 0) return -1;

    for (int k = 0; k < N_OUTPUTS; k++) raw_predictions[k] = intercepts[k];
    for (int j = 0; j < N_LINEAR; j++)
        add_summand(raw_predictions, linear_summands[j].coef, read_number(numbers, linear_summands[j].input));
$statements$link
    for (int k = 0; k < N_CLASSES; k++) {
        if (!isfinite(logits[k])) return -1;
        if (logits[k] > logits[best]) best = k;
    }
    for (int k = 0; k < N_CLASSES; k++) total += probabilities[k] = k == best ? 1 : exp(logits[k] - logits[best]);
    for (int k = 0; k < N_CLASSES; k++) probabilities[k] /= total;
    return N_CLASSES == 2 ? probabilities[1] >= threshold : best;
}
""")


def generate_c(scorer: Scorer) -> str:
    graph, classes = build_graph(scorer), scorer.encoder.target.levels
    variables = assign_variables(graph, "read_number(numbers, {})", "codes[{}]")
    input_indices = assign_variables(graph, "{}", "{}")
    coef_rows: list[str] = []
    linear_rows, text_levels, numeric_levels = [], [], []
    steps = list_temporaries(graph)
    statements = [_translate_step(step, variables) for step in steps]
    exact_levels = []
    for coef, factor, code in graph.summands:
        # A wide model has too many linear summands to compile a statement for each, so they go in a table.
        if code is None and isinstance(factor, NumericInput):
            linear_rows.append(f"{input_indices[factor]}, {{{_format_floats(coef[:, 0])}}}")
        else:
            row = f"{len(coef_rows)} + (int){format_expression(0 if code is None else code, variables)}"
            multiplier = format_expression(1 if factor is None else factor, variables)
            statements.append(f"    add_summand(raw_predictions, coefs[{row}], {multiplier});\n")
            coef_rows += map(_format_floats, coef.T)
    for node in graph.categorical_inputs:
        # Code points sort as their UTF-8 bytes do. A C string cannot contain NUL.
        texts = sorted(item for item in get_codes_by_text(node).items() if "\0" not in item[0])
        exact_texts = (item for item in node.exact_code_of.items() if "\0" not in item[0])
        exact_levels.append([f"{_quote_string(text)}, {code}" for text, code in exact_texts])
        text_levels.append([f"{_quote_string(text)}, {code}" for text, code in texts])
        numeric_levels.append([f"{value!r}, {code}" for value, code in get_codes_by_number(node).items()])
    fill_values = [
        "UNDEFINED" if node.fill_value is None else format_float(node.fill_value) for node in graph.numeric_inputs
    ]
    return _TEMPLATE.substitute(
        category_count=len(graph.categorical_inputs),
        linear_count=len(linear_rows),
        output_count=len(scorer.coef),
        additions=_format_additions(len(scorer.coef)),
        link=_translate_link(scorer),
        class_count=len(classes),
        number_names=_format_strings(node.name for node in graph.numeric_inputs),
        category_names=_format_strings(node.name for node in graph.categorical_inputs),
        classes=_format_strings(map(format_value, classes)),
        threshold=format_float(scorer.threshold),
        intercepts=_format_floats(scorer.raw_intercept),
        fill_values=", ".join([*fill_values, "0"]),
        linear_summands=_format_rows(linear_rows),
        coefs=_format_rows(coef_rows),
        text_levels="".join(map(_format_rows, text_levels)),
        numeric_levels="".join(map(_format_rows, numeric_levels)),
        missing_numbers=_format_floats([*get_missing_numbers(get_na_values(graph)), 0]),
        exact_levels="".join(map(_format_rows, exact_levels)),
        exact_starts=_format_starts(exact_levels),
        text_starts=_format_starts(text_levels),
        numeric_starts=_format_starts(numeric_levels),
        functions=_PIECEWISE_FUNCTION * any(isinstance(step, Piecewise) for step in steps),
        statements="".join(statements),
    )


def _format_additions(output_count: int) -> str:
    """Without a loop, a compiler at -O2 keeps the sums in registers, which is nearly twice as fast."""
    addition = "raw_predictions[{0}] += coef[{0}] * factor;\n"
    if output_count > _MAX_UNROLLED_OUTPUTS:
        return "    for (int k = 0; k < N_OUTPUTS; k++) " + addition.format("k")
    return "".join("    " + addition.format(k) for k in range(output_count))


def _translate_step(step: Operation | Piecewise, variables: Mapping[Expression, str]) -> str:
    name, text = variables[step], ""
    if isinstance(step, Piecewise):
        table = step.build_table()
        for suffix, values in ("origins", step.origins), ("pieces", table.ravel()):
            entries = _format_floats(values).replace("nan", "UNDEFINED")
            text += f"    static const double {name}_{suffix}[] = {{{entries}}};\n"
        arguments = f"{format_expression(step.operand, variables)}, {len(table)}, {table.shape[1]}"
        value = f"evaluate_piecewise({arguments}, {name}_origins, {name}_pieces)"
    else:
        value = format_operation(step, _OPERATOR_TEMPLATES, variables)
    return f"{text}    const double {name} = {value};\n    if (!isfinite({name})) return -1;\n"


def _translate_link(scorer: Scorer) -> str:
    """Return the statements that turn an ordinal model's raw prediction into log probabilities, for the softmax."""
    if not (link := build_cumulative_link(scorer)):
        return ""
    return f"""\
    static const double shifts[] = {{{_format_floats(link.shifts)}}}, factors[] = {{{_format_floats(link.factors)}}};
    const double raw_prediction = raw_predictions[0];
    if (!isfinite(raw_prediction)) return -1;
    for (int k = 0; k < N_CLASSES; k++) logits[k] = log(factors[k]);
    for (int k = 0; k + 1 < N_CLASSES; k++) {{
        double logit = raw_prediction + shifts[k], tail = log1p(exp(-fabs(logit)));
        logits[k] -= fmax(logit, 0) + tail;
        logits[k + 1] -= fmax(-logit, 0) + tail;
    }}
"""


def _quote_string(text: str) -> str:
    return '"' + "".join(chr(byte) if byte in _UNESCAPED_BYTES else f"\\{byte:03o}" for byte in text.encode()) + '"'


def _format_strings(texts: Iterable[str]) -> str:
    return ", ".join([*map(_quote_string, texts), "NULL"])


def _format_floats(values: Iterable[float]) -> str:
    return ", ".join(map(format_float, values))


def _format_rows(rows: Iterable[str]) -> str:
    return "".join(f"\n    {{{row}}}," for row in rows)


def _format_starts(groups: list[list[str]]) -> str:
    return ", ".join(map(str, accumulate(map(len, groups), initial=0)))
