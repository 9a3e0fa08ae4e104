"""Reading a compressed file, or the one file in a zip archive."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

from berkson.io.input_file import translate_errors
from berkson.io.lines import BLOCK_CHARACTERS
from berkson.report.text import format_list

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
COMPRESSION_SUFFIXES = {*_MODULES, ".zip"}


def get_suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


class _PrefetchingReader(io.RawIOBase):
    """Decompresses the next block in a thread while this one is parsed, and names the file in any error."""

    def __init__(self, stream: IO[bytes], path: str, format_name: str, executor: "Executor") -> None:
        self._stream, self._path, self._format_name, self._executor = stream, path, format_name, executor
        self._block, self._next_block = io.BytesIO(), executor.submit(stream.read, BLOCK_CHARACTERS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._block.readinto(buffer):
            return size
        with translate_errors(self._path, self._format_name):
            self._block = io.BytesIO(self._next_block.result())
        self._next_block = self._executor.submit(self._stream.read, BLOCK_CHARACTERS)
        return self._block.readinto(buffer)


@contextmanager
def open_compressed(file: IO[bytes], path: str) -> Iterator[tuple[Any, str]]:
    """Yield the decompressed stream, and the suffix of its content."""
    from concurrent.futures import ThreadPoolExecutor

    suffix = get_suffix(path)
    format_name = f"a {suffix} file"
    with ExitStack() as stack:
        if suffix in _MODULES:
            stream, name = import_module(_MODULES[suffix]).open(file), path[: -len(suffix)]
        else:
            import zipfile

            with translate_errors(path, format_name):
                archive = stack.enter_context(zipfile.ZipFile(file))
            # macOS adds hidden files of metadata.
            names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
            if len(names) != 1:
                raise ValueError(f"{path} must contain one file, but has {format_list(names) or 'none'}; extract one")
            with translate_errors(path, format_name):
                stream, name = archive.open(names[0]), names[0]
        stack.enter_context(stream)
        executor = stack.enter_context(ThreadPoolExecutor(1))
        yield io.BufferedReader(_PrefetchingReader(stream, path, format_name, executor)), get_suffix(name)
