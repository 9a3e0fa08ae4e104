"""Output shared by the commands."""

import errno
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def print_record(record: dict[str, Any], as_json: bool, format_record: Callable[[dict[str, Any]], str]) -> None:
    print(json.dumps(record, allow_nan=False) if as_json else format_record(record))


@contextmanager
def allow_closed_pipe() -> Iterator[None]:
    """Flush standard output after the block. A reader such as `head` may close the pipe, which ends the block."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        is_closed_on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
        if not (isinstance(error, BrokenPipeError) or is_closed_on_windows):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # so that the flush at exit does not fail too
