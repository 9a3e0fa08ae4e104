"""Reading the input of a fit, and selecting where its rows are stored: in memory, on disk or on a Dask cluster."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from berkson.data.dataset import Dataset
from berkson.data.matrices import Integers
from berkson.data.store import PartitionStore, is_dask
from berkson.data.strata import (
    StratumCounts,
    center_within_strata,
    count_strata,
    drop_uninformative_strata,
    select_informative_rows,
)
from berkson.encoding.design import build_design, count_values_per_row
from berkson.encoding.encoder import Encoder
from berkson.encoding.fitting import read_training_chunks
from berkson.encoding.roles import Roles, assign_roles
from berkson.errors import format_option
from berkson.io.sources import list_sources, open_source
from berkson.io.table import Source, Table
from berkson.model.families import describe_strata
from berkson.model.options import FitOptions
from berkson.report.text import format_list

if TYPE_CHECKING:
    from berkson.data.disk_store import DiskPartitionStore

Chunks = list[Table] | PartitionStore

# Fractions of the memory limit. A fit in memory holds the columns, their design matrix and a few values for each row.
_MAX_COLUMNS_FRACTION, _MAX_DESIGN_FRACTION = 0.25, 0.5
_MIN_CHECKED_BYTES = 16 << 20  # up to this size, the memory limit is not queried


class DataLoader(ExitStack):
    """Turns a source into chunks, and the chunks into a `Dataset`. Closing it deletes its temporary files."""

    roles: Roles

    def __init__(self, options: FitOptions, in_memory_for: str | None) -> None:
        super().__init__()
        self.notes: list[str] = []
        self._options, self._in_memory_reason = options, _find_in_memory_reason(options, in_memory_for)

    def read_chunks(self, source: Any) -> Chunks:
        chunks: Chunks
        if is_dask(source) and hasattr(source, "columns"):
            from berkson.encoding.dask_frames import persist_frame_partitions

            self._check_out_of_core("a Dask frame is fitted", "Call .compute() if it fits in memory")
            with open_source(source._meta, self._options) as reader:
                self.roles = self._assign_roles(reader)
            chunks = persist_frame_partitions(source, self.roles, self._options.decimal, self._open_disk_store)
        else:
            if self._options.stream:
                self._check_out_of_core(f"{format_option('stream', True)} fits", "Omit one of the two")
            sources = list_sources(source)
            with closing(self._read_tables(sources)) as tables:
                chunks = self._store_tables(tables, can_spill=isinstance(sources[0], str | os.PathLike))
        if not (chunks.handles if isinstance(chunks, PartitionStore) else chunks):
            raise ValueError("the input has column names but no rows")
        return chunks

    def build_dataset(self, encoder: Encoder, chunks: Chunks) -> tuple[Dataset, Integers | None]:
        """Return the encoded rows, and each row's cluster index if there is a cluster column."""
        if isinstance(chunks, list) and not self._is_design_too_large(encoder, chunks):
            partition, clusters = build_design(encoder, chunks, self.roles.cluster)
            if encoder.strata:
                rows, counts = select_informative_rows(partition)
                self.notes += describe_strata(encoder.strata, counts)
                partition = center_within_strata(partition.take_rows(rows))
                clusters = None if clusters is None else clusters[rows]
            dataset = Dataset.from_partition(partition, encoder.training_loss, self._options.n_threads)
        else:
            dataset, clusters = self._build_out_of_core_dataset(encoder, chunks), None
        return dataset.normalize_weights() if encoder.weight_type == "sampling" else dataset, clusters

    def _assign_roles(self, source: Source) -> Roles:
        formula, target = self._options.formula, self._options.target
        if isinstance(target, str) and "~" in target and target not in source.names:
            formula = target
        if formula is None:
            roles = assign_roles(source, self._options)
        else:
            from berkson.encoding.formula.fitting import assign_formula_roles

            roles = assign_formula_roles(source, self._options, formula)
        roles.allows_proportions = self._options.allows_proportions
        return roles

    def _build_out_of_core_dataset(self, encoder: Encoder, chunks: Chunks) -> Dataset:
        from berkson.encoding.out_of_core import encode_on_cluster, encode_on_disk

        self.notes.append("The rows were fitted in chunks, without being held in memory together.")
        if isinstance(chunks, Iterable):
            store = encode_on_disk(encoder, chunks, self._open_disk_store())
        else:
            store = encode_on_cluster(encoder, chunks)
        if encoder.strata:
            self.notes += describe_strata(encoder.strata, StratumCounts(*store.sum_partitions(count_strata).tolist()))
            store = store.transform_partitions(drop_uninformative_strata)
        dataset = Dataset.from_store(store, encoder.training_loss)
        if hasattr(chunks, "close") and not self._options.marginal_effects:  # which can read them again
            chunks.close()
        return dataset

    def _read_tables(self, sources: list[Any]) -> Generator[Table, None, None]:
        for path in sources[1:]:
            if path != "-":
                os.stat(path)  # report a missing file before reading the earlier ones
        names: list[str] = []
        for source in sources:
            prefix = f"{os.fspath(source)}: " if len(sources) > 1 else ""
            try:
                with open_source(source, self._options, names) as reader:
                    if not names:
                        names, self.roles = reader.names, self._assign_roles(reader)
                    elif differing := sorted({*names} ^ {*reader.names}):
                        raise ValueError(
                            f"its columns are not those of {sources[0]}; they differ in {format_list(differing)}"
                        )
                    for table in read_training_chunks(reader, self.roles):
                        table.unit = prefix + table.unit
                        yield table
                    self.notes += [prefix + note for note in reader.notes]
            except ValueError as error:
                if not prefix or str(error).startswith(prefix):
                    raise
                raise ValueError(f"{prefix}{error}") from None

    def _store_tables(self, tables: Iterator[Table], can_spill: bool) -> Chunks:
        in_memory, byte_count = [], 0
        if not self._options.stream:
            for table in tables:
                in_memory.append(table)
                if can_spill and self._is_too_large(
                    byte_count := byte_count + table.estimate_bytes(), _MAX_COLUMNS_FRACTION
                ):
                    break
            else:
                return in_memory
            remedy = f"{format_option('stream', False)} tries to load it anyway"
            self._check_out_of_core("the input is too large for memory, so it must be fitted", remedy)
        from berkson.encoding.out_of_core import DiskTableStore

        store = self.enter_context(closing(DiskTableStore()))
        while in_memory:
            store.append(in_memory.pop(0))
        for table in tables:
            store.append(table)
        return store

    def _is_too_large(self, byte_count: int, max_fraction: float) -> bool:
        if self._options.stream is not None or byte_count <= _MIN_CHECKED_BYTES:
            return False
        from berkson.data.system_limits import get_memory_limit

        return byte_count > max_fraction * get_memory_limit()

    def _is_design_too_large(self, encoder: Encoder, chunks: list[Table]) -> bool:
        """Categorical features can make the design matrix many times the size of the raw columns."""
        if self._in_memory_reason or encoder.is_sparse:
            return False
        return self._is_too_large(8 * count_values_per_row(encoder) * sum(map(len, chunks)), _MAX_DESIGN_FRACTION)

    def _open_disk_store(self) -> "DiskPartitionStore":
        from berkson.data.disk_store import DiskPartitionStore

        return self.enter_context(closing(DiskPartitionStore(self._options.n_threads)))

    def _check_out_of_core(self, cause: str, remedy: str) -> None:
        if self._in_memory_reason:
            raise ValueError(f"{cause} out of core, but {self._in_memory_reason}. {remedy}")


def _find_in_memory_reason(options: FitOptions, in_memory_for: str | None) -> str | None:
    """Return why this fit cannot be computed from sums over partitions, or None if it can."""
    if in_memory_for:
        return f"{in_memory_for} needs the rows in memory"
    reasons = {
        f"{format_option('alpha', 'cv')} splits the rows into folds in memory": options.alpha == "cv",
        f"{format_option('holdout')} shuffles the rows and keeps the held-out ones in memory": options.holdout,
        f"{format_option('cluster')} keeps a sum for each cluster, and there can be one for each row": options.cluster,
        "a survey design keeps a sum for each sampling unit": options.has_survey_design,
        f"{format_option('method', 'sgd')} reads one row at a time from memory": options.method == "sgd",
    }
    return next(filter(reasons.get, reasons), None)
