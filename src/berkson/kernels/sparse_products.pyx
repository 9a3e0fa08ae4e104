# Products of one sparse row with a vector, or a matrix whose rows are contiguous and padded to whole vectors.
#
# Uses: memory, vectors.

cdef enum:
    SPARSE_BLOCK = 8  # vectors kept in registers during one loop over the row
    PREFETCH_VALUES = 1024  # about one tile: the next is loaded from memory while the current one is processed


cdef inline double compute_sparse_dot(
    const double* values, const int32_t* columns, Py_ssize_t length, const double* coefs, Py_ssize_t stride,
    Py_ssize_t lookahead=PREFETCH_VALUES,
) noexcept nogil:
    """`lookahead` is the prefetch distance, or 0 if the rows are not read in order."""
    cdef double a = 0, b = 0, c = 0, d = 0  # independent accumulators hide the latency of the additions
    cdef Py_ssize_t entry = 0
    while entry + 3 < length:
        if lookahead:
            prefetch(values + entry + lookahead)
            prefetch(columns + entry + lookahead)
        a += values[entry] * coefs[columns[entry] * stride]
        b += values[entry + 1] * coefs[columns[entry + 1] * stride]
        c += values[entry + 2] * coefs[columns[entry + 2] * stride]
        d += values[entry + 3] * coefs[columns[entry + 3] * stride]
        entry += 4
    for entry in range(entry, length):
        a += values[entry] * coefs[columns[entry] * stride]
    return (a + b) + (c + d)


cdef inline void add_scaled_sparse(
    double* sums, Py_ssize_t stride, double factor, const double* values, const int32_t* columns, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(length):
        sums[columns[entry] * stride] += factor * values[entry]


cdef inline void process_sparse_block(
    bint is_update, int vector_count, const double* values, const int32_t* columns, Py_ssize_t length,
    MatrixView matrix, double* vector,
) noexcept nogil:
    cdef vec[SPARSE_BLOCK] registers
    cdef vec* row
    cdef double value
    cdef Py_ssize_t entry
    cdef int j
    for j in range(vector_count):
        registers[j] = cast_to_vector(vector)[j] if is_update else ZEROS
    for entry in range(length):
        row, value = cast_to_vector(get_row(matrix, columns[entry])), values[entry]
        for j in range(vector_count):
            if is_update:
                row[j] += value * registers[j]
            else:
                registers[j] += value * row[j]
    for j in range(0 if is_update else vector_count):
        cast_to_vector(vector)[j] = registers[j]


cdef inline void process_sparse_row(
    bint is_update, const double* values, const int32_t* columns, Py_ssize_t length, MatrixView matrix,
    Py_ssize_t width, double* vector,
) noexcept nogil:
    """Divide `width` into blocks. Inlining with constant arguments specializes the loop of each."""
    cdef Py_ssize_t count
    while width > 0:
        count = SPARSE_BLOCK if width >= SPARSE_BLOCK * LANES else min(width // LANES, 4)
        if count == SPARSE_BLOCK:
            process_sparse_block(is_update, SPARSE_BLOCK, values, columns, length, matrix, vector)
        elif count == 4:
            process_sparse_block(is_update, 4, values, columns, length, matrix, vector)
        elif count == 3:
            process_sparse_block(is_update, 3, values, columns, length, matrix, vector)
        elif count == 2:
            process_sparse_block(is_update, 2, values, columns, length, matrix, vector)
        else:
            process_sparse_block(is_update, 1, values, columns, length, matrix, vector)
        width -= count * LANES
        vector += count * LANES
        matrix.data += count * LANES


cdef void multiply_sparse_row(
    const double* values, const int32_t* columns, Py_ssize_t length, MatrixView coefs, Py_ssize_t width, double* out
) noexcept nogil:
    """out = row @ coefs[:, :width]"""
    process_sparse_row(False, values, columns, length, coefs, width, out)


cdef void add_sparse_outer_product(
    const double* values, const int32_t* columns, Py_ssize_t length, MatrixView sums, Py_ssize_t width,
    const double* factors,
) noexcept nogil:
    """sums[:, :width] += outer(row, factors)"""
    process_sparse_row(True, values, columns, length, sums, width, <double*>factors)
