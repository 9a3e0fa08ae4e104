"""`berkson diagnose`"""

import math
import sys
from typing import Any

import numpy as np

from berkson.cli.csv_output import format_header, format_kept_columns, format_numbers
from berkson.cli.output import print_record
from berkson.encoding.scorer import check_kept_names
from berkson.inference.results import ResultTable
from berkson.io.options import ReadOptions
from berkson.io.values import format_value
from berkson.model.model import load
from berkson.report.predictions import format_csv_rows
from berkson.report.results import format_result_text


def run_command(arguments: dict[str, Any]) -> int:
    model, source, keep = load(arguments.pop("model")), arguments.pop("file"), arguments.pop("keep", [])
    has_vif, as_json = arguments.pop("vif", False), arguments.pop("json", False)
    if (as_json and not has_vif) or (keep and has_vif):
        raise ValueError("--json applies only with --vif, and --keep only without it")
    tables = list(model._read_training_tables(source, ReadOptions(**arguments), keep))
    diagnostics = model._diagnose_tables(tables)
    if has_vif:
        records = [{"term": term, "vif": vif if math.isfinite(vif) else None} for term, vif in diagnostics.vif.items()]
        print_record(ResultTable("Variance inflation factors", records).to_dict(), as_json, format_result_text)
        return 0
    pearson = np.atleast_2d(diagnostics.pearson_residual.T)
    suffixes = [f"_{format_value(label)}" for label in model.classes] if len(pearson) > 1 else [""]
    outputs = {name: getattr(diagnostics, name) for name in ("leverage", "cooks_distance", "deviance_residual")}
    outputs |= {f"pearson_residual{suffix}": values for suffix, values in zip(suffixes, pearson, strict=True)}
    check_kept_names(keep, outputs)
    sys.stdout.write(format_header([*keep, *outputs]))
    stop = 0
    for table in filter(len, tables):
        rows = slice(stop, stop := stop + len(table))
        columns = format_kept_columns(table, keep)
        sys.stdout.write(format_csv_rows([*columns, *(format_numbers(values[rows]) for values in outputs.values())]))
    return 0
