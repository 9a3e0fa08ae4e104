"""The commands and their options. An option that is not given is omitted, so its default is defined only once."""

import argparse
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from berkson import __version__

_EXAMPLES = {
    "": """\
  berkson demo
  berkson fit loans.csv --target default --save model.json
  berkson predict model.json new.csv --keep id > scores.csv
  berkson evaluate model.json test.csv
  berkson fit --help""",
    "demo": "  berkson demo",
    "fit": """\
  berkson fit loans.csv                  the last column is the target
  berkson fit loans.csv --target default --categorical grade --save model.json
  berkson fit loans.csv --formula 'default ~ log(income) + ns(age, 3) * region'
  berkson fit loans.csv --missing impute --alpha cv --holdout 0.2
  berkson fit loans.csv --cluster branch --report loans.html
  berkson fit exams.txt --method batch --learning-rate 0.001 --iterations 4000
  berkson fit 2025-*.csv.gz --stream --save model.json
  zstdcat loans.csv.zst | berkson fit --json""",
    "predict": "  berkson predict model.json new.csv --keep id > scores.csv",
    "evaluate": "  berkson evaluate model.json test.csv --threshold 0.3",
    "test": """\
  berkson test model.json
  berkson test model.json loans.csv --method likelihood-ratio""",
    "contrast": "  berkson contrast model.json --term region=south 1 --term region=west -1",
    "compare": "  berkson compare smaller.json larger.json",
    "covariance": "  berkson covariance model.json > covariance.csv",
    "effects": """\
  berkson effects model.json loans.csv
  berkson effects model.json loans.csv --variables region --contrast ratio --by grade
  berkson effects model.json loans.csv --probabilities --at income=20,40,60""",
    "diagnose": """\
  berkson diagnose model.json loans.csv --keep id > influence.csv
  berkson diagnose model.json loans.csv --vif""",
    "check": "  berkson check exams.txt --method sgd --iterations 10",
    "export": """\
  berkson export model.json --to sql --table loans --keep id > score.sql
  berkson export model.json --to sql --dialect postgresql > score.sql
  berkson export model.json --to onnx > model.onnx
  berkson export model.json --to c > score.c""",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"berkson: {message} (see {self.prog} --help)\n")


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from berkson.kernels import BUILD

        print(f"berkson {__version__} ({BUILD} kernels)")
        parser.exit()


def format_flag(name: str, value: object) -> str:
    """Spell a keyword option as a flag, for `errors.option_formatter`. A `value` of `...` gives the flag alone."""
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    if value is ... or isinstance(value, bool):
        return flag
    if isinstance(value, Mapping):
        return " ".join(format_flag(name, f"{key}={item}") for key, item in value.items())
    return f"{flag} {shlex.quote(','.join(map(str, value)) if isinstance(value, list | tuple) else str(value))}"


def parse_arguments(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = _build_parser()
    arguments = vars(parser.parse_args(argv))
    if not arguments.get("command"):
        parser.print_help()
        parser.exit()
    if "file" in arguments:
        if arguments["file"] in ("-", ["-"]) and (sys.stdin is None or sys.stdin.isatty()):
            parser.error("name a FILE, or pipe one to standard input")
        arguments["progress"] = sys.stderr.isatty()
    return arguments


def _make_number_parser(keyword: str) -> Callable[[str], float | str]:
    def parse_number(text: str) -> float | str:
        return keyword if text == keyword else float(text)

    parse_number.__name__ = "number"  # argparse's message is "invalid <name> value"
    return parse_number


def _build_parser() -> argparse.ArgumentParser:
    def make_settings(name: str, description: str) -> dict[str, Any]:
        return {
            "description": description,
            "epilog": f"examples:\n{_EXAMPLES[name]}",
            "formatter_class": argparse.RawDescriptionHelpFormatter,
            "argument_default": argparse.SUPPRESS,
        }

    parser = _Parser(
        "berkson", **make_settings("", "Logistic regression, from a table to a saved model and back to scores.")
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and the kernel build in use"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, **make_settings(name, summary[0].upper() + summary[1:] + "."))

    _add_json_option(add_command("demo", "fit a small generated data set in three ways, and check each"))
    fit = add_command("fit", "fit a model to a file")
    _add_fit_options(fit)
    stream_help = "keep the rows in a temporary file (default: if they are too large for memory)"
    fit.add_argument("--stream", action=argparse.BooleanOptionalAction, help=stream_help)
    fit.add_argument("--save", metavar="MODEL.json", help="save the model, for predict, evaluate and export")
    fit.add_argument("--report", metavar="PAGE.html", help="write an HTML report with the table, notes and plots")
    fit.add_argument("--trace", action="store_true", help="print the arithmetic of each gradient descent step")
    predict = add_command("predict", "write a CSV row of probability and prediction for each row of a file")
    _add_scoring_options(predict)
    _add_keep_option(predict)
    predict.add_argument("--interval", action="store_true", help="add confidence bounds for each probability")
    _add_level_option(predict.add_argument)
    evaluate = add_command("evaluate", "compute a model's metrics on a file that has the target")
    _add_scoring_options(evaluate)
    _add_json_option(evaluate)
    _add_post_estimation_commands(add_command)
    _add_fit_options(add_command("check", "fit a file, refit it in plain Python, and compare"))
    export = add_command("export", "write scoring code that does not need berkson")
    _add_model_argument(export)
    export.add_argument("--to", required=True, choices=["sql", "python", "c", "onnx"], help="the language")
    dialects = "postgresql, mysql, sqlite, duckdb, bigquery, snowflake, spark or sqlserver"
    export.add_argument("--dialect", metavar="ENGINE", help=f"{dialects} (default: suits SQLite and DuckDB)")
    export.add_argument("--table", metavar="NAME", help="the table or view that the SQL reads (default: data)")
    _add_keep_option(export)
    return parser


def _add_post_estimation_commands(add_command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    test = add_command("test", "test each term of a model: that all of its coefficients are zero")
    contrast = add_command("contrast", "estimate a weighted sum of a model's coefficients, or a ratio of two")
    compare = add_command("compare", "test a model against a larger one that contains it")
    covariance = add_command("covariance", "write the covariance matrix of a model's coefficients as CSV")
    effects = add_command("effects", "estimate each variable's average effect on the probability")
    diagnose = add_command(
        "diagnose", "write a CSV row of leverage, Cook's distance and residuals for each training row"
    )
    for parser in (test, contrast, covariance, effects, diagnose):
        _add_model_argument(parser)
    compare.add_argument("smaller", metavar="SMALLER", help="a file from fit --save")
    compare.add_argument("larger", metavar="LARGER", help="another, fitted to the same rows")
    _add_input_options(test, training_rows_for="--method likelihood-ratio")
    _add_input_options(compare, training_rows_for="models that are nested only in those rows")
    _add_input_options(effects)
    _add_input_options(diagnose)
    test.add_argument("--method", choices=["wald", "likelihood-ratio"], help="the test (default: wald)")
    term_help = "[CLASS] TERM WEIGHT, with a class in a multinomial model; may be repeated"
    contrast.add_argument("--term", metavar="WORD", nargs="+", action="append", required=True, help=term_help)
    denominator_help = "like --term, to estimate a ratio of coefficients, such as a willingness to pay"
    contrast.add_argument("--denominator", metavar="WORD", nargs="+", action="append", help=denominator_help)
    add = effects.add_argument
    add("--variables", metavar="A,B", action="append", help="only these variables (default: all)")
    contrasts = ["difference", "ratio", "odds-ratio"]
    add("--contrast", choices=contrasts, help="risk differences, risk ratios or odds ratios (default: difference)")
    add("--at", metavar="COL=A,B", action="append", help="set this variable to each value in turn; may be repeated")
    add("--by", metavar="COL", action="append", help="average within each group of this column; may be repeated")
    add("--probabilities", action="store_true", help="estimate the average probability itself")
    _add_keep_option(diagnose)
    diagnose.add_argument("--vif", action="store_true", help="print each term's variance inflation factor instead")
    for parser in (contrast, effects):
        _add_level_option(parser.add_argument)
    for parser in (test, contrast, compare, effects, diagnose):
        _add_json_option(parser)


def _add_level_option(add: Callable[..., object], default: str = "the fit's") -> None:
    add("--confidence-level", metavar="P", type=float, help=f"the coverage of the intervals (default: {default})")


def _add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from fit --save")


def _add_keep_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep", metavar="COL", action="append", help="copy this column to the output; may be repeated"
    )


def _add_input_options(
    parser: argparse.ArgumentParser, allow_multiple: bool = False, training_rows_for: str = ""
) -> None:
    file_help = "CSV, LIBSVM, Parquet, Feather, Excel, Stata, SPSS, SAS or ARFF (default: standard input)"
    file_help += "; several files with the same columns are one table" * allow_multiple
    if training_rows_for:
        parser.add_argument("file", metavar="FILE", nargs="?", help=f"the training rows, for {training_rows_for}")
    else:
        parser.add_argument("file", metavar="FILE", nargs="*" if allow_multiple else "?", default="-", help=file_help)
    add = parser.add_argument_group("reading").add_argument
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--decimal", metavar="MARK", help="the decimal separator, '.' or ',' (default: detected)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the table starts with column names")
    add("--na-values", metavar="A,B", help="the codes of a missing value, in place of NA, NULL and the other defaults")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def _add_scoring_options(parser: argparse.ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_input_options(parser)
    parser.add_argument("--threshold", metavar="P", type=float, help="overrides the threshold saved with the model")


def _add_fit_options(parser: argparse.ArgumentParser) -> None:
    _add_input_options(parser, allow_multiple=True)
    _add_json_option(parser)
    add = parser.add_argument_group("columns and rows").add_argument
    add("--target", metavar="COL", help="the column to predict (default: the last)")
    add("--formula", metavar="'Y ~ TERMS'", help="the target and the terms, with interactions, splines and transforms")
    add("--positive", metavar="LABEL", help="the event class (default: the later of the two)")
    add("--features", metavar="A,B", action="append", help="use only these columns")
    add("--ignore", metavar="A,B", action="append", help="exclude these columns")
    add("--categorical", metavar="A,B", action="append", help="treat these columns as categories")
    add("--reference", metavar="COL=LEVEL", action="append", help="the level that the others are compared with")
    add("--weights", metavar="COL", help="sampling weights")
    add("--counts", metavar="COL", help="the number of observations that each row represents")
    add("--trials", metavar="COL", help="the number of trials in each row; the target then counts the events")
    add("--offset", metavar="COL", help="added to the log odds with a coefficient of 1; not for multinomial models")
    add("--missing", choices=["drop", "impute", "error"], help="what to do with missing values (default: drop)")
    add("--holdout", metavar="FRACTION", type=float, help="hold out rows, and evaluate the model on them")
    add("--seed", metavar="N", type=int, help="for --holdout and for sgd's shuffling (default: 0)")

    add = parser.add_argument_group("model").add_argument
    ordered_help = (
        "proportional odds, over these classes from lowest to highest (default: the declared or numeric order)"
    )
    add("--ordered", metavar="A,B,C", nargs="?", const=True, help=ordered_help)
    add("--strata", metavar="COL", help="conditional logit, within these matched sets, subjects or choices")
    add("--threshold", metavar="P", type=float, help="the probability that predicts the event (default: 0.5)")
    add(
        "--alpha",
        metavar="A|cv",
        type=_make_number_parser("cv"),
        help="the penalty, or cv to choose it (default: none)",
    )
    add("--l1-ratio", metavar="R", type=float, help="0 is ridge and 1 is lasso (default: 0)")
    add("--bounds", metavar="COL=LOWER:UPPER", action="append", help="limits on a coefficient; either may be empty")
    add("--firth", action="store_true", help="Firth's bias-reduced fit, with profile-likelihood intervals")
    add("--no-scale", dest="scale", action="store_false", help="do not standardize columns for penalties or descent")

    add = parser.add_argument_group("statistics").add_argument
    add("--robust", action="store_true", help="sandwich standard errors (HC0)")
    add("--cluster", metavar="COL", help="standard errors that allow for correlation within this column's groups")
    add("--survey-strata", metavar="COL", help="the strata of a survey, within which clusters or rows were sampled")
    add("--population-size", metavar="COL", help="the number of clusters or rows in each stratum's population")
    _add_level_option(add, "0.95")
    add("--interval", choices=["wald", "profile"], help="the coefficients' confidence intervals (default: wald)")
    add("--marginal-effects", action="store_true", help="add each term's average effect on the probability")

    add = parser.add_argument_group("method").add_argument
    add("--method", choices=["newton", "batch", "sgd"], help="Newton's method or gradient descent (default: newton)")
    add("--learning-rate", metavar="R", type=_make_number_parser("auto"), help="a constant step size (default: auto)")
    add("--iterations", metavar="N", type=int, help="run exactly N steps or epochs")
    add("--loss", choices=["log", "brier"], help="the loss that sgd minimizes (default: log)")
    add("--no-shuffle", dest="shuffle", action="store_false", help="sgd takes the rows in the file's order")
