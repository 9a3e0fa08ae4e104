# Scratch memory, strided views of it, and checked pointers into NumPy arrays.

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset, strchr

import numpy

cdef object allocate_array = numpy.empty
cdef object ndarray = numpy.ndarray

cdef extern from * nogil:
    """
    #ifdef __SANITIZE_ADDRESS__  /* the alignment padding would hide small overruns */
    #include <sanitizer/asan_interface.h>
    #define poison_padding(all, n, used, m) (ASAN_POISON_MEMORY_REGION(all, n), ASAN_UNPOISON_MEMORY_REGION(used, m))
    #else
    #define poison_padding(all, n, used, m)
    #endif
    #ifdef __linux__  /* as NumPy does: touching fresh memory is otherwise dominated by page faults */
    #include <sys/mman.h>
    #define advise_huge_pages(start, size) madvise((void *)(((size_t)(start) | 4095) + 1), size - 4096, MADV_HUGEPAGE)
    #else
    #define advise_huge_pages(start, bytes)
    #endif
    """
    void advise_huge_pages(void* start, size_t byte_count)
    void poison_padding(void* allocation, size_t allocated_bytes, void* used, size_t used_bytes)

cdef enum:
    CACHE_LINE = 64
    MIN_HUGE_PAGE_DOUBLES = 524_288  # 4 MB
    MIN_LAZY_ZEROS = 16_384  # calloc leaves fresh pages untouched, but is slower than malloc for small sizes

cdef struct MatrixView:  # element (i, j) is data[i * row_stride + j * column_stride]
    double* data
    Py_ssize_t row_stride, column_stride


cdef inline MatrixView make_view(const double* data, Py_ssize_t row_stride, Py_ssize_t column_stride=1) noexcept nogil:
    return MatrixView(<double*>data, row_stride, column_stride)


cdef inline double* get_row(MatrixView view, Py_ssize_t i) noexcept nogil:
    return view.data + i * view.row_stride


cdef inline double* get_element(MatrixView view, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return view.data + i * view.row_stride + j * view.column_stride


cdef inline MatrixView get_submatrix(MatrixView view, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return MatrixView(get_element(view, i, j), view.row_stride, view.column_stride)


@cython.final
cdef class Arena:
    """Allocates memory aligned to a cache line, and frees all of it when the arena is deallocated."""

    cdef void* last_allocation  # a linked list: each allocation starts with a pointer to the previous one

    def __dealloc__(self):
        cdef void* previous
        while self.last_allocation:
            previous = (<void**>self.last_allocation)[0]
            free(self.last_allocation)
            self.last_allocation = previous

    cdef double* allocate_doubles(self, Py_ssize_t count, bint is_zeroed=False) except NULL nogil:
        cdef void* start = NULL
        cdef size_t byte_count = <size_t>count * sizeof(double) + 2 * CACHE_LINE
        if <size_t>count < (<size_t>-1) // 16:
            start = calloc(byte_count, 1) if is_zeroed else malloc(byte_count)
        if not start:
            with gil:
                raise MemoryError
        if count >= MIN_HUGE_PAGE_DOUBLES:
            advise_huge_pages(start, count * sizeof(double))
        (<void**>start)[0] = self.last_allocation
        self.last_allocation = start
        cdef double* aligned = <double*>((<size_t>start + sizeof(void*) + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)
        poison_padding(<void**>start + 1, count * 8 + 2 * CACHE_LINE - sizeof(void*), aligned, count * 8)
        return aligned

    cdef double* allocate_zeros(self, Py_ssize_t count) except NULL nogil:
        if count >= MIN_LAZY_ZEROS:
            return self.allocate_doubles(count, True)
        return fill_zeros(self.allocate_doubles(count), count)

    cdef Py_ssize_t* allocate_indices(self, Py_ssize_t count) except NULL nogil:
        return <Py_ssize_t*>self.allocate_doubles(count)


cdef inline double* fill_zeros(double* values, Py_ssize_t count) noexcept nogil:
    return <double*>memset(values, 0, count * sizeof(double))


cdef inline void copy_doubles(double* out, const double* values, Py_ssize_t count) noexcept nogil:
    memcpy(out, values, count * sizeof(double))


cdef void* get_buffer_pointer(array, const char* formats, Py_ssize_t item_size, Py_ssize_t count) except? NULL:
    """Return the data of a contiguous array of `count` items. The caller keeps the array alive."""
    cdef Py_buffer view
    if not isinstance(array, ndarray):
        raise TypeError(f"expected a NumPy array, not {type(array).__name__}")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef bint is_valid = (view.itemsize == item_size and view.len == count * item_size
                          and strchr(formats, view.format[0]))
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    if not is_valid:
        raise ValueError(f"expected {count} aligned items of {item_size} bytes, not {array.size} of {array.dtype}")
    return data


cdef double* get_double_pointer(array, Py_ssize_t count) except? NULL:
    return <double*>get_buffer_pointer(array, "d", sizeof(double), count)


cdef double* get_optional_double_pointer(array, Py_ssize_t count) except? NULL:
    return NULL if array is None else get_double_pointer(array, count)


cdef int32_t* get_int32_pointer(array, Py_ssize_t count) except? NULL:
    return <int32_t*>get_buffer_pointer(array, "il", 4, count)


cdef int64_t* get_int64_pointer(array, Py_ssize_t count) except? NULL:
    return <int64_t*>get_buffer_pointer(array, "lq", 8, count)


cdef Py_ssize_t* get_index_pointer(array, Py_ssize_t count) except? NULL:
    return <Py_ssize_t*>get_buffer_pointer(array, "ilq", sizeof(Py_ssize_t), count)


cdef object align_array(array):
    """Return `array`, or a copy if it is misaligned, as one that was received over the network can be."""
    return array.copy() if isinstance(array, ndarray) and not array.flags.aligned else array


cdef object copy_to_array(const double* values, shape):
    array = allocate_array(shape)
    cdef Py_ssize_t count = array.size
    copy_doubles(get_double_pointer(array, count), values, count)
    return array


cdef int copy_from_array(double* out, array, Py_ssize_t count) except -1:
    array = align_array(numpy.ascontiguousarray(array, float))
    copy_doubles(out, get_double_pointer(array, count), count)
    return 0
