"""The `berkson` command: arguments in, text out."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module

from berkson.cli.arguments import format_flag, parse_arguments
from berkson.cli.output import allow_closed_pipe
from berkson.errors import ConvergenceError, option_formatter
from berkson.report.text import escape_control_characters


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 on success, 1 if a cross-check disagrees, and 2 on bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    formatter_token = option_formatter.set(format_flag)
    try:
        arguments = parse_arguments(argv)
        command = arguments.pop("command")
        with allow_closed_pipe():
            return int(import_module(f"berkson.cli.{command}").run_command(arguments))
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        return _report_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _report_error("there is not enough memory for this input")
    except (ValueError, ConvergenceError, ImportError) as error:
        return _report_error(str(error))
    finally:
        option_formatter.reset(formatter_token)
    return 0  # the pipe was closed


def _report_error(message: str) -> int:
    print(f"berkson: {escape_control_characters(message)}", file=sys.stderr)
    return 2
