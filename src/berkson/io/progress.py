"""A progress bar on standard error, displayed only for long operations."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

_DISPLAY_DELAY_SECONDS = 1.0  # short operations neither flicker nor import tqdm
_REFRESH_INTERVAL_SECONDS = 0.2  # looks smooth, and rarely takes the GIL from the reader


@contextmanager
def show_progress(
    title: str, get_byte_count: Callable[[], int] | None = None, total_bytes: int | None = None
) -> Iterator[None]:
    """Display `get_byte_count()` out of `total_bytes`, or only the elapsed time, until the context exits."""
    finished = threading.Event()

    def update_display() -> None:
        if finished.wait(_DISPLAY_DELAY_SECONDS):
            return
        from tqdm import tqdm

        bar_format = None if get_byte_count else "{desc}: {elapsed}"
        with tqdm(desc=title, total=total_bytes, unit="B", unit_scale=True, leave=False, bar_format=bar_format) as bar:
            while not finished.wait(_REFRESH_INTERVAL_SECONDS):
                bar.n = get_byte_count() if get_byte_count else 0
                bar.refresh()

    thread = threading.Thread(target=update_display, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


class _CountingReader(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file = file
        self.byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)
        self.byte_count += size
        return size


@contextmanager
def show_read_progress(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Wrap `file` in a stream whose reads advance a progress bar."""
    reader = _CountingReader(file)
    with show_progress("Reading", lambda: reader.byte_count, os.fstat(file.fileno()).st_size or None):
        yield io.BufferedReader(reader)
