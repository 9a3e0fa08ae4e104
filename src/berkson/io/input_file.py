"""`InputFile`: what a format's adapter receives."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from berkson.io.options import ReadOptions


class InputFile(NamedTuple):
    path: str  # as the user gave it
    suffix: str  # of the content: lowercase, and without that of any compression
    stream: IO[bytes]  # seekable
    options: ReadOptions
    expected_names: Collection[str]
    keep_empty_rows: bool


@contextmanager
def translate_errors(path: str, format_name: str) -> Iterator[None]:
    """Name the file in any error from a library's parser. For damaged input, they raise many types."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        detail = str(error).partition("\n")[0][:200] or type(error).__name__
        raise ValueError(f"{path} is damaged or truncated, or is not {format_name}: {detail}") from None
