"""Applies a formula to a fit: it selects the columns, and then replaces their features with its terms."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial, reduce

from berkson.encoding.accumulators import Chunks
from berkson.encoding.algebra import add_nodes
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput, Expression, Input, NumericInput, check_expression_size
from berkson.encoding.formula.arithmetic import ExpressionBuilder
from berkson.encoding.formula.factors import bind_arguments, build_factor, get_reference_level
from berkson.encoding.formula.parsing import FactorSyntax, Formula, FormulaParser, name_term_in_errors
from berkson.encoding.formula.samples import Sample, Selector
from berkson.encoding.roles import ColumnOptions, Roles, assign_roles
from berkson.encoding.row_filter import RowFilter
from berkson.encoding.terms import CategoricalFactor, Factor, NumericFactor, ProductTerm, Term, check_total_size
from berkson.encoding.type_inference import infer_column_types
from berkson.errors import format_option
from berkson.io.limits import MAX_COLUMNS
from berkson.io.table import Source
from berkson.io.values import format_value


@dataclass(kw_only=True)
class FormulaRoles(Roles):
    formula: Formula
    converted_columns: set[str] = field(default_factory=set)  # categorical only because of C()

    @property
    def offset_variables(self) -> list[str]:
        return [name for factor in self.formula.offsets for name in factor.variables]

    @property
    def required_columns(self) -> list[str]:
        return list(dict.fromkeys(super().required_columns + self.offset_variables))

    @property
    def needs_features(self) -> bool:
        return bool(self.formula.terms)

    def define_terms(self, encoder: Encoder, chunks: Chunks) -> Encoder:
        return _apply_formula(encoder, chunks, self)


def assign_formula_roles(source: Source, options: ColumnOptions, text: str) -> FormulaRoles:
    if source.is_sparse:
        raise ValueError("a formula needs named columns, which a LIBSVM file does not have")
    if options.features is not None:
        raise ValueError(f"a formula names the features, so omit {format_option('features')}")
    parser = FormulaParser(text, source.names)
    # A subclass of ColumnOptions validates its other fields, which would reject a target beside the formula.
    options = ColumnOptions(**{item.name: getattr(options, item.name) for item in fields(ColumnOptions)})
    options = replace(options, target=parser.target)
    get_default_roles = cache(partial(assign_roles, source, options))
    formula = parser.parse_terms(lambda: get_default_roles().candidates)
    variables = dict.fromkeys(name for factor in (*formula.factors, *formula.offsets) for name in factor.variables)
    if parser.target in variables:
        raise ValueError(f"column {parser.target!r} is the target, so it cannot be on the right side of the formula")
    for factor in (*formula.factors, *formula.offsets):
        if not factor.variables:
            raise ValueError(f"term {factor.text!r}: it is a constant; it must depend on a column")
    if not formula.terms and not formula.has_intercept:
        raise ValueError("the formula has no terms and no intercept")

    roles = FormulaRoles(**vars(assign_roles(source, replace(options, features=list(variables)))), formula=formula)
    for name in variables.keys() - roles.candidates:
        raise ValueError(f"the formula uses {name!r}, which {format_option('ignore')} excludes")
    # Type inference may exclude the columns that come from ".", as it does without a formula.
    roles.requested_columns = roles.categorical | (formula.written_variables & variables.keys())
    if get_default_roles.cache_info().currsize:
        prefixes = tuple(f"Excluded {name}:" for name in formula.written_variables)
        roles.notes = [note for note in get_default_roles().notes if not note.startswith(prefixes)]
    for factor in formula.factors:
        if (column := factor.categorical_variable) is not None:
            with name_term_in_errors(factor.text):
                level = get_reference_level(factor.tree)
                if level is not None and roles.references.setdefault(column, level) != level:
                    raise ValueError(f"{column!r} already has the reference level {roles.references[column]!r}")
            if column not in roles.categorical:
                roles.converted_columns.add(column)
    roles.categorical |= roles.converted_columns
    return roles


def _apply_formula(encoder: Encoder, chunks: Chunks, roles: FormulaRoles) -> Encoder:
    """Return the encoder of the formula. `encoder` has a feature for each of its columns that was not excluded."""
    formula = roles.formula
    inputs: dict[str, Input] = {node.name: node for node in encoder.inputs}
    for name in roles.offset_variables:
        if isinstance(node := inputs.get(name), NumericInput):
            inputs[name] = replace(node, fill_value=None)
    syntax_terms = _drop_excluded_terms(formula, inputs)
    factors = _build_factors(syntax_terms, inputs, chunks, roles)

    terms: list[Term] = []
    column_count, spanned = 0, _SpannedTerms(formula.has_intercept)
    for syntax_term in syntax_terms:
        coded_factors = spanned.add_term([factors[syntax] for syntax in syntax_term])
        term = ProductTerm(":".join(factor.name for factor in coded_factors), coded_factors)
        if (column_count := column_count + term.count_columns()) > MAX_COLUMNS:
            raise ValueError(f"with term {term.name!r}, the formula has more than {MAX_COLUMNS:,} columns, the limit")
        terms.append(_simplify_term(term))
    check_total_size(terms)
    if len({term.name for term in terms}) < len(terms):
        raise ValueError("two terms of the formula have the same name; omit one, or rename a column")

    offsets = []
    for syntax in formula.offsets:
        with name_term_in_errors(syntax.text):
            offsets.append(ExpressionBuilder(inputs).build_variable_expression(bind_arguments(syntax.tree)["x"]))
            check_expression_size(reduce(add_nodes, offsets))
    offset = reduce(add_nodes, offsets) if offsets else None
    return replace(
        encoder, features=terms, formula=formula.text, has_intercept=formula.has_intercept, formula_offset=offset
    )


def _drop_excluded_terms(formula: Formula, inputs: Mapping[str, Input]) -> list[tuple[FactorSyntax, ...]]:
    """Drop the terms of the columns that `fit_encoder` excluded, where its note tells the whole effect."""
    terms = []
    for term in (*formula.terms, *((offset,) for offset in formula.offsets)):
        excluded = [name for factor in term for name in factor.variables if name not in inputs]
        is_column = len(term) == 1 and (isinstance(term[0].tree, ast.Name) or term[0].categorical_variable)
        if not is_column and (names := formula.written_variables.intersection(excluded)):
            name = ":".join(factor.text for factor in term)
            raise ValueError(f"term {name!r}: {min(names)!r} has only one level in the usable rows")
        if not excluded and term[0].function != "offset":
            terms.append(term)
    return terms


def _build_factors(
    terms: list[tuple[FactorSyntax, ...]], inputs: Mapping[str, Input], chunks: Chunks, roles: FormulaRoles
) -> dict[FactorSyntax, Factor]:
    required = [name for name, node in inputs.items() if node.fill_value is None]
    row_filter = RowFilter([*roles.required_columns, *required], roles.weights)

    def make_sample(name: str, expression: Expression) -> Sample:
        return Sample(chunks, Selector(name, expression, row_filter, roles.weight_type == "counts"))

    syntaxes = dict.fromkeys(syntax for term in terms for syntax in term)
    # In "C(grade) + grade:age", the second grade is still a number.
    bare_names = {syntax.tree.id for syntax in syntaxes if isinstance(syntax.tree, ast.Name)}
    shared_names = sorted(bare_names & roles.converted_columns)
    is_numeric, _ = infer_column_types(chunks, shared_names, (), shared_names)
    numeric_names = set(filter(is_numeric.get, shared_names))
    builder, factors = ExpressionBuilder(inputs), dict[FactorSyntax, Factor]()
    for syntax in syntaxes:
        name = syntax.tree.id if isinstance(syntax.tree, ast.Name) else syntax.categorical_variable
        node = inputs[name] if name else None
        with name_term_in_errors(syntax.text):
            if isinstance(node, CategoricalInput) and (syntax.function or name not in numeric_names):
                label = syntax.text if name in numeric_names else node.name
                factors[syntax] = CategoricalFactor(label, node, tuple(map(format_value, node.levels)))
            elif name:
                factors[syntax] = NumericFactor(name, (builder.build_expression(syntax.tree),))
            else:
                factors[syntax] = build_factor(syntax, builder, partial(make_sample, syntax.text))
    return factors


class _SpannedTerms:
    """The marginality rule: a factor omits its reference level if earlier terms span the term without that factor."""

    def __init__(self, has_intercept: bool) -> None:
        # Pairs of a term's numeric factors, and a subset of its categorical factors.
        self._spanned = {(frozenset[str](), frozenset[str]())} if has_intercept else set()

    def add_term(self, factors: list[Factor]) -> tuple[Factor, ...]:
        """Return `factors`, each coded with or without a reference level."""
        numeric = frozenset(factor.name for factor in factors if isinstance(factor, NumericFactor))
        categorical = frozenset(factor.name for factor in factors if isinstance(factor, CategoricalFactor))
        coded = tuple(
            factor._replace(has_reference=(numeric, categorical - {factor.name}) in self._spanned)
            if isinstance(factor, CategoricalFactor)
            else factor
            for factor in factors
        )
        self._add_subsets(numeric, categorical)
        return coded

    def _add_subsets(self, numeric: frozenset[str], categorical: frozenset[str]) -> None:
        if (numeric, categorical) not in self._spanned:
            self._spanned.add((numeric, categorical))
            for name in categorical:
                self._add_subsets(numeric, categorical - {name})


def _simplify_term(term: ProductTerm) -> Term:
    """Return the column's own feature if `term` equals it."""
    node = term.inputs[0]
    if isinstance(node, Term) and node.name == term.name and node.build_groups() == term.build_groups():
        return node
    return term
