"""Any text gives a result or a ValueError, in memory and work that are proportional to its size."""

import cProfile
import pstats
import random
import tracemalloc
from contextlib import suppress

import pytest
from loans import format_csv, make_loans, write_file

import berkson
from berkson.io import sniffer
from berkson.io.options import ReadOptions
from berkson.io.sources import open_source

SEEDS = {
    "delimited": [format_csv(make_loans(6), header, delimiter=char) for char in ",;\t| " for header in (True, False)],
    "libsvm": ["1 1:0.5 3:2\n0 2:1e3 # note\n-1 qid:4 7:1 9:-2\n1\n" * 2],
}
TOKENS = [
    *",;\t| \"'\n\r#:.-+e0\0\x0c\x1c\x85\ufeff\u00b2\u0663_",
    "NA",
    "inf",
    "qid:",
    "1e999",
    "9" * 30,
    "\n\n",
    "# ",
]


def mutate_text(rng, text):
    for _ in range(rng.randint(1, 8)):
        start = rng.randint(0, min(len(text), rng.choice([10, 1000])))
        stop = start + rng.choice([0, 0, 1, 5, 40, 1000])
        text = text[:start] + rng.choice([rng.choice(TOKENS) * rng.choice([1, 1, 3]), "", text[:start]]) + text[stop:]
    return text


def read_or_reject(path, header=None, expected_names=(), keep_empty_rows=False):
    """Return the number of rows, or None after a ValueError."""
    with suppress(ValueError), open_source(path, ReadOptions(header=header), expected_names, keep_empty_rows) as source:
        tables = list(source.read_chunks(list(dict.fromkeys(source.names)), ()))
        for table in tables:
            for name in table.columns:
                assert len(table.get_dictionary_column(name).keys) and len(table.columns[name]) == len(table)
        return sum(map(len, tables))
    return None


@pytest.mark.parametrize("kind", SEEDS)
def test_mutated_text_gives_rows_or_value_error(tmp_path, kind):
    rng, row_counts = random.Random(17), []
    for _ in range(600):
        text = mutate_text(rng, rng.choice(SEEDS[kind]))
        options = rng.choice([None, None, True, False]), rng.choice([(), (), ["age"]]), rng.random() < 0.3
        row_counts.append(read_or_reject(write_file(tmp_path, text), *options))
        assert (row_counts[-1] or 0) <= text.count("\n") + text.count("\r") + 1
    assert None in row_counts and any(row_counts)


@pytest.mark.parametrize("unit", [",", '"', '",', " ", "\n", ";\n", "#\n", "1:1 ", "1", "1,", '"\n', " qid:1", "a\n"])
@pytest.mark.parametrize("prefix", ["a,b\n1,", "1 1:1\n1 "])
def test_repetitive_text_takes_linear_work_and_memory(tmp_path, prefix, unit):
    def count_calls(repetitions):
        with cProfile.Profile() as profile:
            read_or_reject(write_file(tmp_path, prefix + unit * repetitions))
        return pstats.Stats(profile).total_calls

    assert count_calls(4000) < 6 * count_calls(1000)
    path = write_file(tmp_path, prefix + unit * 2000)
    tracemalloc.start()
    try:
        read_or_reject(path)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000  # mostly the fixed read buffer
    finally:
        tracemalloc.stop()


def test_trailing_delimiters_take_linear_work(tmp_path, monkeypatch):
    """A spreadsheet pads each line to the last column that was ever formatted, which can be the 16,384th."""
    field_counts, is_blank = [], sniffer.is_blank
    monkeypatch.setattr(sniffer, "is_blank", lambda fields: field_counts.append(len(fields)) or is_blank(fields))
    text = format_csv(make_loans(6)).replace("\n", "," * 500 + "\n")
    assert read_or_reject(write_file(tmp_path, text)) == 6
    assert sum(field_counts) < 10 * len(text)


def test_runs_of_punctuation_in_a_level_do_not_backtrack():
    suffix = "---+++" * 30 + "x"
    columns = {"k": [prefix + suffix for prefix in ("aaa", "AAA", "b")] * 4, "y": [0, 1] * 6}
    assert berkson.fit(columns).terms == ["k=b" + suffix]


def test_leading_zeros_beyond_the_limit_of_int(tmp_path):
    zeros = "0" * 5000
    assert berkson.fit({"x": [1, 2, 3, 4], "y": [f"-{zeros}{2**60}", "1"] * 2}).classes == [-(2**60), 1]
    with pytest.raises(ValueError, match="line 1: index 1 is duplicated"):
        berkson.fit(write_file(tmp_path, f"1 {zeros}1:1 1:1\n0 1:2\n"))
