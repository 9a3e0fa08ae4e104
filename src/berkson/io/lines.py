"""Reading text in blocks of complete lines."""

import io
import re
from typing import TextIO

from berkson.io.limits import MAX_LINE_LENGTH

# Large enough to amortize each parser call, and at most MAX_LINE_LENGTH, so only a block's last line can exceed it.
BLOCK_CHARACTERS = 4_000_000


class LineReader:
    """A text stream with a line counter and a pushback buffer."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._pushback = ""
        self.line_count = 0
        self.padding: re.Pattern[str] | None = None  # removed from the text

    def read_block(self, size: int | None = None) -> tuple[str, range]:
        """Return about `size` characters of newline-terminated lines ("" at the end), and their line numbers."""
        text = self._pushback + self._stream.read(max((size or BLOCK_CHARACTERS) - len(self._pushback), 0))
        self._pushback = ""
        if text and not text.endswith("\n"):
            max_remainder = MAX_LINE_LENGTH - (len(text) - text.rfind("\n") - 1)
            remainder = self._stream.readline(max_remainder + 1).removesuffix("\n")
            if len(remainder) > max_remainder:
                line_number = self.line_count + text.count("\n") + 1
                raise ValueError(f"line {line_number} is longer than the limit of {MAX_LINE_LENGTH:,} characters")
            text = f"{text}{remainder}\n"
        if self.padding:
            text = self.padding.sub("", text)
        first_line = self.line_count + 1
        self.line_count += text.count("\n")
        return text, range(first_line, self.line_count + 1)

    def unread_text(self, text: str) -> None:
        self._pushback = text + self._pushback
        self.line_count -= text.count("\n")


def split_lines(text: str) -> list[str]:
    """Split after each newline. `str.splitlines` would also split at form feeds and other separators."""
    return io.StringIO(text, newline="\n").readlines()
