"""The options that control how a source is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from berkson.errors import format_option

NaValues = str | float | Sequence[str | float]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Properties of the input that it does not declare. None means that the property is detected."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    header: bool | None = None
    na_values: NaValues | None = None
    sheet: str | int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{format_option('decimal')} must be '.' or ',', not {self.decimal!r}")

    @property
    def missing_codes(self) -> tuple[str, ...] | None:
        """`na_values` as a tuple of texts. A single string is a comma-separated list."""
        codes = self.na_values
        if codes is None:
            return None
        if isinstance(codes, Mapping):
            raise ValueError(f"{format_option('na_values')} must be a list of codes, which apply to every column")
        values = codes.split(",") if isinstance(codes, str) else codes if isinstance(codes, Iterable) else [codes]
        return tuple(filter(None, (str(value).strip() for value in values)))
