"""A sparse matrix that needs no SciPy."""

from typing import Any

from numpy.typing import NDArray


class Csr:  # not a dataclass, whose import would be a tenth of the estimators'
    """Compressed sparse rows, with SciPy's field names. A row's column indices may be unsorted."""

    __slots__ = ("data", "indices", "indptr", "shape")

    def __init__(self, data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], shape: tuple[int, int]) -> None:
        self.data, self.indices, self.indptr, self.shape = data, indices, indptr, shape
