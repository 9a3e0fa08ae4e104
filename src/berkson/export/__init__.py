"""Translates the expression graph to model files, source code and ONNX. Users' text stays text in each."""

from collections.abc import Sequence
from importlib import import_module

from berkson.encoding.scorer import Scorer
from berkson.errors import format_option


def export_model(
    scorer: Scorer,
    to: str,
    table: str | None = None,
    keep: str | Sequence[str] = (),
    dialect: str | None = None,
    takes_matrix: bool = False,
) -> str | bytes:
    """`takes_matrix` gives an ONNX graph one input for all the columns."""
    if to not in ("sql", "python", "c", "onnx"):
        raise ValueError(f"{format_option('to')} must be sql, python, c or onnx, not {to!r}")
    if to != "sql" and (table is not None or keep or dialect is not None):
        names = ", ".join(map(format_option, ("table", "keep")))
        raise ValueError(f"{names} and {format_option('dialect')} need {format_option('to', 'sql')}")
    if scorer.encoder.strata and to != "sql":
        raise ValueError(
            f"a conditional model's probabilities depend on a whole stratum, and exported {to} code scores each row "
            f"alone; use {format_option('to', 'sql')}"
        )
    arguments = {
        "sql": ("data" if table is None else table, [keep] if isinstance(keep, str) else keep, dialect),
        "onnx": (takes_matrix,),
    }
    # Imported on demand, since loading a model file needs none of the translators.
    generate = getattr(import_module(f"berkson.export.{to}"), f"generate_{to}")
    content: str | bytes = generate(scorer, *arguments.get(to, ()))
    return content
