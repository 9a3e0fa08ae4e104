"""What differs between SQL engines in meaning. sqlglot translates what differs in syntax."""

from collections.abc import Callable
from typing import NamedTuple

from berkson.errors import format_missing_extra, format_option

_DIGITS = "'0123456789'"
_WHITESPACE = " \t\n\r"


def _format_portable_number_test(text: str) -> str:
    """Match a decimal number in lowercase `text` without regular expressions, which SQLite lacks."""
    after_mantissa = f"ltrim(ltrim(ltrim(ltrim({text}, '+-'), {_DIGITS}), '.'), {_DIGITS})"
    exponent = f"ltrim({after_mantissa}, 'e+-0')"
    conditions = [
        f"rtrim({after_mantissa}, {_DIGITS}) IN ('', 'e', 'e+', 'e-')",
        f"ltrim({text}, '+-.') <> ltrim(ltrim({text}, '+-.'), {_DIGITS})",  # the mantissa has a digit
        f"rtrim({text}, 'e+-') = {text}",  # and so has the exponent
        f"substr({text}, 2, 1) NOT IN ('+', '-')",
        f"{text} NOT LIKE '%..%'",
        f"({text} NOT LIKE '%e%' OR length({exponent}) < 3 OR length({exponent}) = 3 AND {exponent} < '308')",
    ]
    return " AND ".join(conditions)


def _format_regex_number_test(text: str) -> str:
    pattern = "^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?0*([0-9]{1,2}|[12][0-9]{2}|30[0-7]))?$"
    return f"regexp_instr({text}, '{pattern}') > 0"


class Dialect(NamedTuple):
    """The defaults are standard enough for SQLite, DuckDB and PostgreSQL, and need no translation."""

    sqlglot_name: str | None = None
    trim_template: str = f"trim(CAST({{}} AS TEXT), '{_WHITESPACE}')"
    format_number_test: Callable[[str], str] = _format_portable_number_test
    # Without a LIMIT on each stage, these engines would inline its expressions at every use.
    stage_suffix: str = "\n  LIMIT 9223372036854775807"


_DIALECTS = {
    "sqlite": Dialect(),
    "duckdb": Dialect(),
    "postgresql": Dialect("postgres"),
    # Its default collation ignores case and accents, and its trim removes a substring rather than a set of characters.
    "mysql": Dialect(
        "mysql",
        "regexp_replace(CAST({} AS TEXT) COLLATE utf8mb4_bin, '^[[:space:]]+|[[:space:]]+$', '')",
        _format_regex_number_test,
    ),
    "bigquery": Dialect("bigquery", stage_suffix=""),
    "snowflake": Dialect("snowflake", stage_suffix=""),
    "spark": Dialect("spark", stage_suffix=""),
    "sqlserver": Dialect(
        "tsql",
        f"trim(CAST({{}} AS TEXT) COLLATE Latin1_General_100_BIN2, '{_WHITESPACE}')",
        stage_suffix="",
    ),
}
_SYNONYMS = {"postgres": "postgresql", "mariadb": "mysql", "tsql": "sqlserver", "mssql": "sqlserver"}


def find_dialect(name: str | None) -> Dialect:
    if name is None:
        return Dialect()
    key = "".join(filter(str.isalpha, str(name).lower()))
    if (dialect := _DIALECTS.get(_SYNONYMS.get(key, key))) is None:
        raise ValueError(f"{format_option('dialect')} must be one of {', '.join(_DIALECTS)}, not {name!r}")
    return dialect


def translate_statement(statement: str, dialect: Dialect) -> str:
    """Rewrite a statement, which has standard quoting, with the quotes, types and function names of `dialect`."""
    if dialect.sqlglot_name is None:
        return statement
    try:
        import sqlglot
        from sqlglot import exp
    except ImportError:
        raise ImportError(format_missing_extra("this SQL dialect", "sql", "sqlglot")) from None

    def use_unicode(node: exp.Expr) -> exp.Expr:
        """SQL Server would convert plain literals and VARCHAR to a legacy code page."""
        if isinstance(node, exp.DataType) and node.is_type("text"):
            return exp.DataType.build("NVARCHAR(MAX)", dialect="tsql")
        if isinstance(node, exp.Literal) and node.is_string and not node.name.isascii():
            return exp.National(this=node.name)
        return node

    tree = sqlglot.parse_one(statement, read="duckdb")
    if dialect.sqlglot_name == "tsql":
        tree = tree.transform(use_unicode, copy=False)
    if dialect.sqlglot_name == "bigquery":  # it has backslash escapes in quoted names, which sqlglot does not write
        for name in tree.find_all(exp.Identifier):
            if not {"`", "\\"}.isdisjoint(name.name):
                raise ValueError(f"BigQuery does not allow the name {name.name!r}")
    return str(tree.sql(dialect.sqlglot_name, pretty=True, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE))
