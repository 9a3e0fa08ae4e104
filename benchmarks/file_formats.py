"""fit() on each file format, against pandas' fastest reader for it plus scikit-learn's newton-cholesky.

The last column times only the library calls that berkson reads the format with. The first row times only the fit.
"""

import bz2
import gzip
import lzma
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import berkson
from benchmarks.files import BASELINE, N_CATEGORIES, format_shape, make_frame
from benchmarks.timing import Table, check_installed, format_duration, measure_best_time

ROW_COUNTS = 500, 10_000, 100_000
MAX_WORKBOOK_ROWS = 10_000  # writing a larger one takes a minute


def write_arff(frame, path):
    types = {
        name: "{" + ",".join(map(repr, column.cat.categories)) + "}" if column.dtype == "category" else "numeric"
        for name, column in frame.items()
    }
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in types.items())
    rows = frame.to_csv(index=False, header=False)
    path.write_text(f"@relation data\n{header}@data\n{rows}".replace("level ", "level_"))


def list_formats(frame):
    """Return each suffix's writer, the baseline's reader, and the library call within berkson's reader."""
    import pandas as pd
    import pyarrow.csv
    import pyarrow.feather
    import pyreadstat
    from python_calamine import CalamineWorkbook
    from scipy.io.arff import loadarff

    def read_sheet(path):
        return CalamineWorkbook.from_path(path).get_sheet_by_name("Sheet1", load_merged_cells=True).to_python()

    def read_arff_rows(path):
        return pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(skip_rows=frame.shape[1] + 2))

    def make_csv_reader(decompress):
        return lambda path: pyarrow.csv.read_csv(pyarrow.BufferReader(decompress(path)))

    def unzip_file(path):
        return zipfile.Path(path, path.stem).read_bytes()

    labels = {name: dict(enumerate(frame[name].cat.categories)) for name in frame.columns[:N_CATEGORIES]}
    codes = frame.assign(**{name: frame[name].cat.codes for name in labels})
    write_csv = partial(frame.to_csv, index=False)
    return {
        "xlsx": (partial(frame.to_excel, index=False), partial(pd.read_excel, engine="calamine"), read_sheet),
        "dta": (
            partial(frame.to_stata, write_index=False),
            pd.read_stata,
            partial(pd.read_stata, convert_categoricals=False),
        ),
        "sav": (
            partial(pyreadstat.write_sav, codes, variable_value_labels=labels),
            pd.read_spss,
            partial(pyreadstat.read_sav, output_format="dict"),
        ),
        "xpt": (partial(pyreadstat.write_xport, codes, file_format_version=5), pd.read_sas, pd.read_sas),
        "arff": (partial(write_arff, frame), lambda path: pd.DataFrame(loadarff(path)[0]), read_arff_rows),
        "feather": (frame.to_feather, pd.read_feather, pyarrow.feather.read_table),
        "csv.gz": (write_csv, pd.read_csv, make_csv_reader(lambda path: gzip.decompress(path.read_bytes()))),
        "csv.bz2": (write_csv, pd.read_csv, make_csv_reader(lambda path: bz2.decompress(path.read_bytes()))),
        "csv.xz": (write_csv, pd.read_csv, make_csv_reader(lambda path: lzma.decompress(path.read_bytes()))),
        "csv.zip": (write_csv, pd.read_csv, make_csv_reader(unzip_file)),
    }


def fit_baseline(read, path):
    import pandas as pd
    from sklearn.linear_model import LogisticRegression

    frame = read(path)
    y = frame.pop("y").round()  # pandas reads the zero of a transport file as 5e-79
    return LogisticRegression(solver="newton-cholesky", alpha=0).fit(pd.get_dummies(frame, drop_first=True), y)


def time_formats(directory, row_count):
    frame = make_frame(row_count, N_CATEGORIES)
    frame = frame.astype(dict.fromkeys(frame.columns[:N_CATEGORIES], "category"))
    results = Table(f"File formats, {format_shape(row_count, N_CATEGORIES)}", "Library calls alone")
    calls = berkson.fit, partial(fit_baseline, lambda frame: frame.copy(deep=False))
    seconds, baseline_seconds = (measure_best_time(partial(call, frame), 0.5) for call in calls)
    results.add_row("a frame in memory", seconds, BASELINE, baseline_seconds, "")
    for suffix, (write, read_baseline, read_library) in list_formats(frame).items():
        if suffix != "xlsx" or row_count <= MAX_WORKBOOK_ROWS:
            write(path := directory / f"data.{suffix}")
            calls = berkson.fit, partial(fit_baseline, read_baseline), read_library
            seconds, baseline_seconds, read_seconds = (measure_best_time(partial(call, path), 0.5) for call in calls)
            results.add_row(suffix, seconds, BASELINE, baseline_seconds, format_duration(read_seconds))


def main(row_counts=ROW_COUNTS):
    if check_installed("pandas", "sklearn", "scipy", "pyarrow", "openpyxl", "python_calamine", "pyreadstat", "arff"):
        with tempfile.TemporaryDirectory() as directory:
            for row_count in row_counts:
                time_formats(Path(directory), row_count)
