"""Parses a formula: formulaic expands its term algebra, and `ast` reads the syntax of each factor."""

import ast
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from berkson.encoding.terms import MAX_FACTORS
from berkson.errors import format_missing_extra, format_option
from berkson.io.names import find_columns

MAX_FORMULA_LENGTH, MAX_FACTOR_LENGTH = 100_000, 2000  # characters
MAX_PRODUCTS = 20_000  # formed in expanding all the interactions
MAX_SUMMANDS = 300_000  # terms added or removed; each "." adds all of its columns

# Names and strings are replaced by placeholders, so that neither parser depends on their characters.
_ATOM = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<keyword>(?:and|or|not|in)(?![\w.]))"""
    r"""|(?P<quote>['"`])(?:(?!(?P=quote)).)*(?P=quote)|[^\W\d][\w.]*""",
    re.DOTALL,
)
_PLACEHOLDER = re.compile(r"_(\d+)_")
_TERM_SYNTAX = re.compile(r"[-+*/:^]+|[()]|[0-9.]+")
_R_OPERATORS = {"^": "**", "%in%": " in ", "&": " and ", "|": " or ", "!": " not "}
_R_OPERATOR = re.compile(r"\^|%in%|&|\||!(?!=)")
_CONSTANTS_BY_NAME = {"True": True, "TRUE": True, "False": False, "FALSE": False, "Inf": math.inf, "np.inf": math.inf}
_FUNCTION_NAMES = (
    *("C", "I", "log", "log2", "log10", "log1p", "sqrt", "exp", "abs", "pmin", "pmax"),
    *("poly", "bs", "ns", "cut", "offset", "Treatment"),
)
_SYNONYMS = {"factor": "C", "as.factor": "C", "maximum": "pmax", "minimum": "pmin"}


@dataclass(frozen=True, eq=False)
class FactorSyntax:
    """One factor. Each `ast.Name` in `tree`, other than a function's, holds the name of a column of the source."""

    text: str  # as it was written
    tree: ast.expr

    @property
    def function(self) -> str | None:
        return get_function_name(self.tree)

    @cached_property
    def variables(self) -> list[str]:
        functions = [node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        return [node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name) and node not in functions]

    @cached_property
    def categorical_variable(self) -> str | None:
        """The column x of ``C(x)``."""
        arguments = self.tree.args if isinstance(self.tree, ast.Call) and self.function == "C" else []
        return arguments[0].id if arguments and isinstance(arguments[0], ast.Name) else None


@dataclass(frozen=True)
class Formula:
    text: str
    terms: list[tuple[FactorSyntax, ...]]  # in R's order: by the number of factors, and then as written
    offsets: list[FactorSyntax]
    has_intercept: bool
    written_variables: frozenset[str]  # the others come from "."

    @cached_property
    def factors(self) -> list[FactorSyntax]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))


def get_function_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _suggest_replacement(function_name: str) -> str:
    """Return the equivalent of a function of R or patsy, or else the list of the supported functions."""
    match function_name:
        case "cbind":
            option = format_option("trials", "COLUMN")
            return f"make the events the target, and name a column of events plus non-events with {option}"
        case "strata" | "cluster":
            return f"specify {format_option(function_name, 'COLUMN')}"
        case "relevel":
            return "set the reference level with C(x, 'level')"
        case "cr" | "rcs" | "s":
            return "ns(x, df) is a natural cubic spline"
        case "scale" | "center" | "standardize":
            return "write the arithmetic, as in I((x - 50) / 10)"
        case "is.na" | "isnan" | "isna":
            return "missing values are dropped or imputed first, so add the indicator to the data as a column"
    return f"the functions are {', '.join(_FUNCTION_NAMES)}"


@contextmanager
def name_term_in_errors(text: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        if f"term {text!r}: " in str(error):
            raise
        raise ValueError(f"term {text!r}: {error}") from None
    except RecursionError:
        raise ValueError(f"term {text!r}: it is nested too deeply") from None


class FormulaParser:
    """Parses `text` against the column names of a source. `target` is available at once."""

    def __init__(self, text: str, column_names: Sequence[str]) -> None:
        if len(text) > MAX_FORMULA_LENGTH:
            raise ValueError(f"the formula has more than {MAX_FORMULA_LENGTH:,} characters, the limit")
        self._text, self._column_names = text, column_names
        self._column_set = set(column_names)
        self._atoms: list[str] = []
        self._factors: dict[str, FactorSyntax] = {}  # by canonical syntax
        left, _, self._right = _ATOM.sub(self._mask_atom, text).partition("~")
        if not left.strip() or not self._right.strip() or "~" in self._right:
            raise ValueError(f"a formula has the form 'target ~ a + b', not {text[:200]!r}")
        target = self._parse_factor(left)
        if not isinstance(target.tree, ast.Name) and not target.categorical_variable:
            raise ValueError(f"the left side of a formula must be one column, the target, not {target.text!r}")
        self.target = target.variables[0]

    def parse_terms(self, list_remaining_columns: Callable[[], list[str]]) -> Formula:
        """Expand the right side. `list_remaining_columns` is called only if it contains "."."""
        try:
            from formulaic.errors import FormulaicError
            from formulaic.parser.algos.tokenize import tokenize
        except ImportError:
            raise ValueError(format_missing_extra("a formula", "formula", "formulaic")) from None

        symbols: dict[FactorSyntax, str] = {}

        def get_symbol(factor: FactorSyntax) -> str:
            return symbols.setdefault(factor, f"f{len(symbols)}")

        try:
            tokens = []
            for token in tokenize(self._right):
                is_factor = token.kind in (token.Kind.NAME, token.Kind.PYTHON)
                text = get_symbol(self._parse_factor(token.token)) if is_factor else token.token
                if text == "in":  # formulaic would add terms that R does not
                    raise ValueError("%in% is not an operator between terms; write a:b or b/a")
                if not is_factor and not _TERM_SYNTAX.fullmatch(text):
                    raise SyntaxError(f"{self._unmask_text(text)[:20]!r} is not an operator between terms")
                tokens.append(text)
            written_variables = frozenset(name for factor in symbols for name in factor.variables)
            # In "y ~ . + C(x)", the dot must not add x again as a number.
            categorical = {factor.categorical_variable: factor for factor in symbols}
            remaining = [
                get_symbol(categorical.get(name) or self._register_factor(name, ast.Name(name)))
                for name in (list_remaining_columns() if "." in tokens else [])
            ]
            expanded = _expand_terms(" ".join(tokens), remaining)
        except (FormulaicError, SyntaxError, RecursionError) as error:
            problem = re.sub(r"\bf\d+\b", "...", str(error).partition("\n")[0][:200])
            raise ValueError(f"the formula {self._text[:200]!r} is not valid: {problem}") from None

        factors = {symbol: factor for factor, symbol in symbols.items()}
        # As in R, a term's factors are in the order in which the formula first mentions them.
        mentions = (symbol for text in dict.fromkeys(tokens) for symbol in (remaining if text == "." else [text]))
        mention_order = {symbol: index for index, symbol in enumerate(dict.fromkeys(mentions))}
        terms, offsets = [], []
        for term in sorted(expanded, key=len):
            if term == ["1"]:
                continue
            if not factors.keys() >= set(term):
                raise ValueError("a number cannot be part of an interaction; for arithmetic, write I(2 * x)")
            if all(factors[symbol].function != "offset" for symbol in term):
                terms.append(tuple(factors[symbol] for symbol in sorted(term, key=mention_order.__getitem__)))
            elif len(term) == 1:
                offsets.append(factors[term[0]])
            else:
                raise ValueError("offset() cannot be part of an interaction")
        return Formula(self._text, terms, offsets, ["1"] in expanded, written_variables)

    def _mask_atom(self, match: re.Match[str]) -> str:
        if match["number"] or match["keyword"]:
            return match[0]
        self._atoms.append(match[0])
        return f"_{len(self._atoms) - 1}_"

    def _unmask_text(self, masked: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self._atoms[int(match[1])], masked)

    def _parse_factor(self, masked: str) -> FactorSyntax:
        masked = " ".join(masked.split())
        text = self._unmask_text(masked)
        if len(text) > MAX_FACTOR_LENGTH:
            raise ValueError(f"a factor of the formula has more than {MAX_FACTOR_LENGTH:,} characters, the limit")
        # Padding keeps adjacent placeholders apart, and numbers apart from keywords.
        source = re.sub(
            r"_\d+_|and|or|not|in", r" \g<0> ", _R_OPERATOR.sub(lambda match: _R_OPERATORS[match[0]], masked)
        )
        with name_term_in_errors(text):
            try:
                if "#" in source:
                    raise SyntaxError
                tree = ast.parse(source.strip(), mode="eval").body
            except (SyntaxError, MemoryError):
                advice = "a column name with spaces or punctuation needs backticks, as in `annual income`"
                raise ValueError(f"the syntax is not valid; {advice}") from None
            return self._register_factor(text, self._resolve_node(tree))

    def _register_factor(self, text: str, tree: ast.expr) -> FactorSyntax:
        return self._factors.setdefault(ast.dump(tree), FactorSyntax(text, tree))

    def _resolve_node(self, node: ast.expr) -> ast.expr:
        """Return `node` with its placeholders resolved. Any syntax that is not listed here raises ValueError."""
        resolve = self._resolve_node
        match node:
            case ast.Name():
                return self._resolve_atom(self._unmask_text(node.id))
            case ast.Constant(int() | float()):
                return node
            case ast.BinOp(left, operator, right):
                return ast.BinOp(resolve(left), operator, resolve(right))
            case ast.UnaryOp(operator, operand):
                return ast.UnaryOp(operator, resolve(operand))
            case ast.BoolOp(operator, operands):
                return ast.BoolOp(operator, list(map(resolve, operands)))
            case ast.Compare(left, operators, operands):
                return ast.Compare(resolve(left), operators, list(map(resolve, operands)))
            case ast.List(items) | ast.Tuple(items):
                return ast.List(list(map(resolve, items)))
            case ast.Call(ast.Attribute(value)) | ast.Attribute(value) | ast.Subscript(value):
                resolve(value)  # to name an unknown function in it
            case ast.Call(ast.Name(placeholder), arguments, keywords):
                name = self._unmask_text(placeholder).removeprefix("np.")
                if name == "c" and not keywords:
                    return ast.List(list(map(resolve, arguments)))
                if (name := _SYNONYMS.get(name, name)) not in _FUNCTION_NAMES:
                    raise ValueError(f"there is no function {name!r}; {_suggest_replacement(name)}")
                names = (self._unmask_text(keyword.arg or "**").lower().replace(".", "_") for keyword in keywords)
                values = (resolve(keyword.value) for keyword in keywords)
                return ast.Call(ast.Name(name), list(map(resolve, arguments)), list(map(ast.keyword, names, values)))
        raise ValueError("only columns, numbers, operators and calls of the listed functions are allowed")

    def _resolve_atom(self, atom: str) -> ast.expr:
        if atom[0] in "'\"":
            return ast.Constant(atom[1:-1])
        if atom in _CONSTANTS_BY_NAME:
            return ast.Constant(_CONSTANTS_BY_NAME[atom])
        name = atom[1:-1] if atom[0] == "`" else atom
        return ast.Name(name if name in self._column_set else find_columns([name], self._column_names)[0])


@cache
def _get_formulaic_parser() -> Any:
    from formulaic.parser import DefaultFormulaParser

    return DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)


def _expand_terms(text: str, remaining_symbols: list[str]) -> list[list[str]]:
    """Return the symbols of each term of the right side `text`. The intercept is ["1"]."""
    from formulaic.parser.types import ASTNode

    parser = _get_formulaic_parser()
    context = {"__formulaic_variables_available__": remaining_symbols, "__formulaic_variables_used_lhs__": []}
    algebra = _TermAlgebra(parser.operator_resolver.operator_table["*"][0], context)
    nodes = [parser.get_ast(text)]
    for node in nodes:  # the list grows, so that each node precedes its operands
        nodes += node.args if isinstance(node, ASTNode) else []
    # Applying the operators here, one at a time, bounds their work: (a + b + c)**100 would form 3**100 products.
    results: dict[Any, Any] = {}

    def take_terms(node: Any) -> Any:
        return results.pop(node) if isinstance(node, ASTNode) else dict.fromkeys(node.to_terms())

    for node in reversed(nodes):
        if isinstance(node, ASTNode):
            results[node] = algebra.apply_operator(node.operator, list(map(take_terms, node.args)))
    return [[factor.expr for factor in term.factors] for term in take_terms(nodes[0])]


class _TermAlgebra:
    """Applies formulaic's operators, within the limits. An ordered set of terms is a dict."""

    def __init__(self, crossing_operator: Any, context: dict[str, Any]) -> None:
        self._crossing_operator, self._context = crossing_operator, context
        self._product_count = self._summand_count = 0

    def apply_operator(self, operator: Any, operands: list[dict[Any, None]]) -> dict[Any, None]:
        if operator.symbol in ("**", "^"):
            return self._raise_terms(*operands)
        if operator.symbol in ("*", ":", "/"):
            return self._multiply_terms(operator, *operands)
        if len(operands) < 2:
            result = terms = dict.fromkeys(operator.to_terms(*operands, context=self._context))
        else:  # in place, since copying would make a long sum quadratic
            result, terms = operands
            for term in terms:
                if operator.symbol == "+":
                    result[term] = None
                else:
                    result.pop(term, None)
        self._summand_count += len(terms)
        if self._summand_count > MAX_SUMMANDS:
            raise ValueError(f"the formula adds or removes more than {MAX_SUMMANDS:,} terms, the limit")
        return result

    def _raise_terms(self, base: dict[Any, None], exponent_terms: dict[Any, None]) -> dict[Any, None]:
        exponent = "+".join(map(str, exponent_terms))
        if not (exponent.isdecimal() and len(exponent) < 4 and int(exponent) > 0):
            raise ValueError("the exponent of a sum of terms must be an integer from 1 to 999; or write I(x**0.5)")
        if len(base) == 1 and int(exponent) > 1:  # R would silently fit x
            raise ValueError("in a formula, ** and ^ expand interactions; for a power, write I(x**2)")
        result = base
        for _ in range(min(int(exponent), len(base)) - 1):
            result = self._multiply_terms(self._crossing_operator, result, base)
        return result

    def _multiply_terms(self, operator: Any, left: dict[Any, None], right: dict[Any, None]) -> dict[Any, None]:
        from formulaic.parser.types import OrderedSet

        if not (left and right):
            raise ValueError(f"an operand of {operator.symbol!r} has no terms")
        self._product_count += len(left) * len(right)
        if self._product_count > MAX_PRODUCTS:
            raise ValueError(f"the formula's interactions expand to more than {MAX_PRODUCTS:,} products, the limit")
        # a/b multiplies all the terms of a together, so their number is checked first.
        is_too_long = operator.symbol == "/" and len(left) > 2**MAX_FACTORS
        result = {} if is_too_long else dict.fromkeys(operator.to_terms(OrderedSet(left), OrderedSet(right)))
        if is_too_long or any(len(term.factors) > MAX_FACTORS for term in result):
            raise ValueError(f"an interaction has more than {MAX_FACTORS} factors, the limit")
        return result
