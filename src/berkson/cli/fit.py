"""`berkson fit`"""

import os
import sys
from contextlib import ExitStack
from typing import Any

from berkson.cli.output import allow_closed_pipe, print_record
from berkson.io.atomic_write import check_destination, stage_file
from berkson.model.options import FitOptions
from berkson.model.training import train_model
from berkson.report.fits import format_fit


def run_command(arguments: dict[str, Any]) -> int:
    source, save, report = arguments.pop("file"), arguments.pop("save", None), arguments.pop("report", None)
    as_json, has_trace = arguments.pop("json", False), arguments.pop("trace", False)
    options = FitOptions(**arguments)
    check_destination("save", save, source)
    if has_trace and not options.is_gradient_descent:
        raise ValueError("--trace needs --method batch or sgd")
    if save and report and os.path.realpath(save) == os.path.realpath(report):
        raise ValueError("--save and --report name the same file")
    if report is not None or has_trace:
        from berkson.model import reporting
    if report is not None:
        reporting.check_report(report, source)

    training = train_model(source, options, in_memory_for="--report" if report else "--trace" if has_trace else None)
    model = training.model
    trace_lines = reporting.format_trace(training) if has_trace else None
    with ExitStack() as staged_files:  # a failure anywhere below must leave every file as it was
        if report:
            reporting.write_report(staged_files.enter_context(stage_file(report)), training)
        if save:
            model.save(staged_files.enter_context(stage_file(save)))
        with allow_closed_pipe():
            if trace_lines:
                (sys.stderr if as_json else sys.stdout).writelines(f"{line}\n" for line in trace_lines)
            print_record(model.record(), as_json, lambda record: format_fit(record, model.tables()))
    return 0
