"""`berkson predict`"""

import sys
from typing import Any

from berkson.cli.csv_output import format_header, format_kept_columns, format_levels, format_numbers
from berkson.encoding.scorer import check_kept_names, get_output_names
from berkson.io.options import ReadOptions
from berkson.io.values import format_value
from berkson.model.model import load, resolve_threshold
from berkson.model.scoring import UnscoredRows, predict_chunks, predict_class_indices, read_chunks
from berkson.report.predictions import format_csv_rows
from berkson.report.text import escape_control_characters


def run_command(arguments: dict[str, Any]) -> int:
    model, source, keep = load(arguments.pop("model")), arguments.pop("file"), arguments.pop("keep", [])
    threshold = resolve_threshold(model, arguments.pop("threshold", None))
    has_interval, confidence_level = arguments.pop("interval", False), arguments.pop("confidence_level", None)
    names = get_output_names(model, keep)
    if has_interval:
        from berkson.model.post_estimation.intervals import predict_table_intervals

        summary, confidence_level = model.summary(), model._resolve_level(confidence_level)
        summary.get_theta_covariance()  # raises the reason if there is none
        suffixes = [f"_{format_value(label)}" for label in model.classes] if len(model.classes) > 2 else [""]
        names += [bound + suffix for suffix in suffixes for bound in ("lower", "upper")]
        check_kept_names(keep, names[len(keep) :])
    elif confidence_level is not None:
        raise ValueError("--confidence-level needs --interval")
    # The header is written with the first chunk, so that input rejected immediately produces no output.
    header = format_header(names)
    unscored = UnscoredRows()
    chunks = read_chunks(model.encoder, source, ReadOptions(**arguments), keep)
    for table, probabilities in predict_chunks(model, chunks, unscored):
        columns = format_kept_columns(table, keep)
        is_binary = probabilities.shape[1] == 2
        columns.append(format_numbers(probabilities[:, 1] if is_binary else probabilities.max(axis=1)))
        columns.append(format_levels([*model.classes, ""], predict_class_indices(probabilities, threshold)))
        if not is_binary:
            columns += map(format_numbers, probabilities.T)
        if has_interval:
            bounds = predict_table_intervals(model, summary, table, confidence_level)[..., 1:]
            columns += map(format_numbers, bounds.reshape(len(table), -1).T)
        sys.stdout.write(header + format_csv_rows(columns))
        header = ""
    sys.stdout.write(header)
    for note in unscored.format_notes():
        print(f"berkson: {escape_control_characters(note)}", file=sys.stderr)
    return 0
