"""String formatting for terminal tables and messages."""

from collections.abc import Sequence

WIDTH = 80  # the narrowest terminal in common use


def format_table(rows: Sequence[Sequence[str]], align: str = "<") -> str:
    """Format `rows` as a table. `align` has "<" or ">" for each of the first columns; the default is ">"."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = align.ljust(len(widths), ">")
    lines = ("  ".join(f"{cell:{alignments[i]}{widths[i]}}" for i, cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def escape_control_characters(name: object) -> str:
    """Convert `name` to text, with line breaks and terminal control characters as escape sequences."""
    text = str(name)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_list(items: Sequence[object], max_items: int = 12) -> str:
    """Join `items` with commas, truncated after `max_items`."""
    text = ", ".join(str(item)[:80] for item in items[:max_items])
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
